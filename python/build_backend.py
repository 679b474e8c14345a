"""pip's way into the build: scikit-build-core, with nvcc from PyPI where GPUs are in view and no toolkit is.

pip shows no output of a build that succeeds. So GPU code is left out only on request, or where nothing
suggests a GPU. In all other cases the build has it, or fails.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from scikit_build_core import build

from shmccl import cuda, prefix

Settings = dict[str, Any] | None

PYPI_TOOLKIT = "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm,nvtx]"
PYPI_MAJOR = 13
OLDEST_MAJOR = 12
USUAL_TOOLKIT = "/usr/local/cuda"
PCI_DEVICES = Path("/sys/bus/pci/devices")
NVIDIA_VENDOR = "0x10de"
DISPLAY_CLASS = "0x03"


def _given(name: str, settings: Settings) -> str | None:
    """What the user has set a CMake variable to, in any of scikit-build-core's ways."""
    sources = [os.environ.get("SKBUILD_CMAKE_DEFINE", "")]
    sources += [f"{key}={value}" for key, value in (settings or {}).items()]
    sources += [os.environ.get(variable, "") for variable in ("SKBUILD_CMAKE_ARGS", "CMAKE_ARGS")]
    values = re.findall(rf"""(?:\b|-D){name}(?::\w+)?=['"]?([^\s;'"]*)""", " ".join(sources))
    return values[-1] if values else None


def _output_of(*command: str, **options: Any) -> str:
    try:
        return str(subprocess.run(command, capture_output=True, text=True, check=False, **options).stdout)
    except OSError:
        return ""


def _major_of_toolkit() -> int | None:
    """Of the nvcc that cmake/requirements.cmake finds."""
    homes = [os.environ.get("CUDA_HOME"), *os.get_exec_path(), USUAL_TOOLKIT]
    path = os.pathsep.join(f"{home}/{folder}" for home in homes if home for folder in ("bin", ""))
    nvcc = shutil.which(os.environ.get("CUDACXX", ""), path=path) or shutil.which("nvcc", path=path)
    match = nvcc and re.search(r"release (\d+)\.", _output_of(nvcc, "--version"))
    return int(match[1]) if match else None


def _has_card() -> bool:
    """A card may have no driver yet, and under WSL a driver has no card on the bus."""
    return cuda.major_of_driver() is not None or any(
        (device / "vendor").read_text().startswith(NVIDIA_VENDOR)
        and (device / "class").read_text().startswith(DISPLAY_CLASS)
        for device in PCI_DEVICES.glob("*")
    )


def _has_torch_for_cuda() -> bool:
    """pip hides the installed packages from a build with two variables, so a Python without them is asked.

    Other installers build with a Python of their own. The user's is then one of those on PATH.
    """
    if cuda.major_of_torch():
        return True
    unhidden = {name: os.environ[name] for name in os.environ.keys() - {"PYTHONPATH", "PYTHONNOUSERSITE"}}
    script = "from shmccl import cuda; print(cuda.major_of_torch())"
    return any(
        _output_of(python, "-Bc", script, env=unhidden, cwd=Path(__file__).parent).strip().isdigit()
        for python in [sys.executable, *(f"{folder}/python3" for folder in os.get_exec_path())]
    )


def needs_pypi_toolkit(settings: Settings) -> bool:
    """AUTO means what it does to CMake: the GPU code if this machine has a toolkit."""
    choice = (_given("SHMCCL_CUDA", settings) or "").upper()
    if choice in ("AUTO", "OFF", "0", "NO", "N", "FALSE") or _given("CMAKE_CUDA_COMPILER", settings):
        return False
    toolkit_major = _major_of_toolkit()
    if toolkit_major and toolkit_major >= OLDEST_MAJOR:
        return False
    if not (choice or toolkit_major or _has_card() or _has_torch_for_cuda()):
        return False
    driver_major = cuda.major_of_driver()
    if driver_major and driver_major < PYPI_MAJOR:
        sys.exit(
            f"shmccl cannot build its GPU code: there is no CUDA toolkit {OLDEST_MAJOR} or newer, PyPI has "
            f"nvcc only for CUDA {PYPI_MAJOR}, and the driver supports only CUDA {driver_major}. "
            f"{prefix.HOW_TO_GET_ANOTHER}. CMAKE_ARGS=-DSHMCCL_CUDA=OFF builds for CPU tensors alone."
        )
    return True


def _toolkit_requirements(settings: Settings) -> list[str]:
    """The first release of its major version, whose PTX every driver for that version accepts."""
    return [f"{PYPI_TOOLKIT}=={PYPI_MAJOR}.0.*"] if needs_pypi_toolkit(settings) else []


def _with_toolkit(settings: Settings) -> Settings:
    if not needs_pypi_toolkit(settings):
        return settings
    for folder in sys.path:
        toolkit = Path(folder, f"nvidia/cu{PYPI_MAJOR}").absolute()
        if (toolkit / "bin/nvcc").exists():
            return (settings or {}) | {"cmake.define.PYPI_TOOLKIT": str(toolkit)}
    # This advice names no minor version, which would replace the one that PyTorch has pinned.
    sys.exit(
        "shmccl cannot build its GPU code: there is no CUDA toolkit, and with --no-build-isolation pip "
        f"fetches none. Leave that option out, or first run: pip install '{PYPI_TOOLKIT}=={PYPI_MAJOR}.*'. "
        "CMAKE_ARGS=-DSHMCCL_CUDA=OFF builds for CPU tensors alone."
    )


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    return [*build.get_requires_for_build_wheel(config_settings), *_toolkit_requirements(config_settings)]


def get_requires_for_build_editable(config_settings: Settings = None) -> list[str]:
    return [*build.get_requires_for_build_editable(config_settings), *_toolkit_requirements(config_settings)]


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    return str(build.build_wheel(wheel_directory, _with_toolkit(config_settings), metadata_directory))


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    return str(build.build_editable(wheel_directory, _with_toolkit(config_settings), metadata_directory))


# These hooks compile nothing.
build_sdist = build.build_sdist
get_requires_for_build_sdist = build.get_requires_for_build_sdist
prepare_metadata_for_build_wheel = build.prepare_metadata_for_build_wheel
prepare_metadata_for_build_editable = build.prepare_metadata_for_build_editable
