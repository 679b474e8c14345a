"""What pip builds from source. tests/install/check-pip does it for real on a system without a toolkit."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

from commands import PYTHON, ROOT, failure_of, output_of
from shmccl import cuda


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def add_pci_device(machine: Path, vendor: str, kind: str) -> None:
    write(machine / f"pci/{vendor}-{kind}/vendor", f"{vendor}\n")
    write(machine / f"pci/{vendor}-{kind}/class", f"{kind}\n")


def add_toolkit(folder: Path, release: str) -> None:
    write(folder / "bin/nvcc", f"#!/bin/sh\necho 'Cuda compilation tools, release {release}, V{release}.1'\n")


def add_torch(machine: Path, cuda_version: str | None) -> None:
    """To the Python on PATH, which is not the one that builds."""
    output_of(PYTHON, "-m", "venv", "--without-pip", machine)
    (packages,) = machine.glob("lib/python*/site-packages")
    write(packages / "torch/__init__.py", "raise SystemExit('it must not be imported')")
    write(packages / "torch/version.py", f"cuda: Optional[str] = {cuda_version!r}\n")


@pytest.fixture
def backend(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Any:
    """On a machine, tmp_path, with no toolkit, driver, NVIDIA card or PyTorch."""
    spec = importlib.util.spec_from_file_location("build_backend", ROOT / "python/build_backend.py")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    add_pci_device(tmp_path, "0x1002", "0x030000")
    add_pci_device(tmp_path, "0x10de", "0x020000")
    for name in ("CUDA_HOME", "CUDACXX", "CMAKE_ARGS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(sys, "executable", "/bin/false")
    monkeypatch.setattr(module, "USUAL_TOOLKIT", str(tmp_path / "cuda"))
    monkeypatch.setattr(module, "PCI_DEVICES", tmp_path / "pci")
    monkeypatch.setattr(cuda, "major_of_torch", lambda: None)
    monkeypatch.setattr(cuda, "major_of_driver", lambda: None)
    return module


def test_a_card_asks_for_nvcc(backend: Any, tmp_path: Path) -> None:
    assert not backend.needs_pypi_toolkit(None)
    add_pci_device(tmp_path, "0x10de", "0x030000")
    assert backend.needs_pypi_toolkit(None)


def test_a_torch_for_cuda_asks_for_nvcc(backend: Any, tmp_path: Path) -> None:
    add_torch(tmp_path, None)
    assert not backend.needs_pypi_toolkit(None)
    add_torch(tmp_path, "12.8")
    assert backend.needs_pypi_toolkit(None)


@pytest.mark.parametrize("place", [".", "cuda", "home"])
def test_a_toolkit_is_used_unless_it_is_too_old(
    backend: Any, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, place: str
) -> None:
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "home"))
    add_pci_device(tmp_path, "0x10de", "0x030000")
    add_toolkit(tmp_path / place, "12.4")
    assert not backend.needs_pypi_toolkit(None)
    add_toolkit(tmp_path / place, "11.5")
    assert backend.needs_pypi_toolkit(None)


@pytest.mark.parametrize("value", ["ON", "OFF", "AUTO"])
@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("CMAKE_ARGS", "-DSHMCCL_CUDA={} -DOTHER=1"),
        ("CMAKE_ARGS", "-D SHMCCL_CUDA:BOOL={}"),
        ("SKBUILD_CMAKE_DEFINE", "SHMCCL_CUDA={};OTHER=1"),
        ("cmake.define.SHMCCL_CUDA", "{}"),
        ("cmake.args", "-DSHMCCL_CUDA={}"),
    ],
)
def test_the_users_word_beats_the_machine(
    backend: Any, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, name: str, form: str, value: str
) -> None:
    if value != "ON":
        add_pci_device(tmp_path, "0x10de", "0x030000")
    settings = {name: form.format(value)}
    if name.isupper():
        monkeypatch.setenv(*settings.popitem())
    assert backend.needs_pypi_toolkit(settings) == (value == "ON")


def test_a_driver_too_old_for_pypis_nvcc_gets_the_fix(backend: Any, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(cuda, "major_of_driver", lambda: 12)
    with pytest.raises(SystemExit, match=r"driver supports only CUDA 12\. Install the wheel"):
        backend.needs_pypi_toolkit(None)


def test_no_build_isolation_and_no_nvcc_gets_the_fix(
    backend: Any, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(cuda, "major_of_driver", lambda: 13)
    monkeypatch.setattr(sys, "path", [os.path.dirname(os.__file__)])
    with pytest.raises(SystemExit, match="pip install 'cuda-toolkit"):
        backend.build_wheel(str(tmp_path))


@pytest.mark.parametrize(
    ("lacking", "packages"),
    [
        ("CC", "build-essential"),
        ("PKG_CONFIG_LIBDIR", "libhwloc-dev libjansson-dev"),
        ("CC PKG_CONFIG", "build-essential pkg-config libhwloc-dev libjansson-dev"),
    ],
)
def test_all_that_is_missing_is_named_at_once(lacking: str, packages: str) -> None:
    command = [PYTHON, "-m", "pip", "wheel", "--no-build-isolation", ROOT]
    variables = dict.fromkeys(lacking.split(), "/bin/false")
    assert f"apt install {packages}\n" in failure_of(*command, CMAKE_ARGS="-DSHMCCL_CUDA=OFF", **variables)


def test_it_installs_from_a_git_url_without_torch(tmp_path: Path) -> None:
    if subprocess.run(["git", "-C", ROOT, "cat-file", "-e", "HEAD:pyproject.toml"], check=False).returncode:
        pytest.skip("this is no git checkout")
    output_of(PYTHON, "-m", "venv", "--without-pip", tmp_path)
    python = tmp_path / "bin/python"
    install = [PYTHON, "-m", "pip", "--python", python, "install", f"git+{ROOT.as_uri()}"]
    output_of(*install, CMAKE_ARGS="-DSHMCCL_CUDA=OFF")
    script = "import ctypes, shmccl; ctypes.CDLL(shmccl.__path__[0] + '/lib/libshmccl.so.0'); print('loaded')"
    assert output_of(tmp_path / "bin/shmccl", "run", "-n2", python, "-c", script).count("loaded") == 2
