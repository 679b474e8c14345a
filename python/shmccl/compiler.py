"""Compiles the C++ adapter against the installed PyTorch, whose C++ interface differs in every release.

The result is cached under a hash of the sources, the options and PyTorch's version, so an upgrade brings a
new one. One process compiles while the others wait on a lock, which the kernel releases if it is killed.
"""

import contextlib
import ctypes
import fcntl
import functools
import hashlib
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import torch

from shmccl import prefix

PACKAGE = Path(__file__).resolve().parent
PREFIX = prefix.choose()
LIBRARY = PREFIX.folder / prefix.LIBRARY
TORCH = Path(torch.__file__).resolve().parent
MODULE = "shmccl_adapter"
OLDEST_TORCH = (2, 8)
_PYBIND_NAMES = ("PYBIND11_COMPILER_TYPE", "PYBIND11_STDLIB", "PYBIND11_BUILD_ABI")


class BuildError(RuntimeError):
    """The adapter cannot be built or loaded. The message says what to do."""


@functools.cache
def load_adapter() -> ModuleType:
    if torch.__version__ < OLDEST_TORCH:
        raise BuildError(f"shmccl needs PyTorch 2.8 or newer, not {torch.__version__}: pip install -U torch")
    load_library(LIBRARY)
    # CPU tensors work all the same, so this is no error.
    if problem := PREFIX.why_gpus_would_fail():
        warnings.warn(problem, stacklevel=2)
    path = adapter_path()
    if not path.exists():
        build_once(path)
    spec = importlib.util.spec_from_file_location(MODULE, path)
    assert spec and spec.loader
    try:
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except ImportError as error:
        raise BuildError(f"shmccl cannot load its adapter: {error}. Delete {path} to rebuild it") from error
    return module


def adapter_path() -> Path:
    digest = hashlib.sha256(f"{torch.version.git_version} {_options()}".encode())
    for source in sorted([*PACKAGE.glob("adapter/**/*.*"), PREFIX.folder / "include/shmccl/shmccl.h"]):
        digest.update(source.read_bytes())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    suffix = sysconfig.get_config_var("EXT_SUFFIX")
    return cache / "shmccl" / f"torch-{torch.__version__}-{digest.hexdigest()[:16]}{suffix}"


def load_library(path: Path) -> None:
    """Preloads libshmccl, so that the adapter needs no rpath and works with every copy of this package."""
    try:
        ctypes.CDLL(str(path))
    except OSError as error:
        fix = "Reinstall the package on this machine: pip install --force-reinstall, from its source"
        if "libhwloc" in str(error):
            fix = "Install hwloc. On Debian or Ubuntu: apt install libhwloc15"
        elif "libcudart" in str(error):
            fix = f"This shmccl is built for CUDA {PREFIX.cuda}. {prefix.HOW_TO_GET_ANOTHER}"
        raise BuildError(f"shmccl cannot load its C library: {error}. {fix}") from error


def _find_compiler() -> list[str]:
    for candidate in [os.environ["CXX"]] if os.environ.get("CXX") else ["c++", "g++", "clang++"]:
        command = shlex.split(candidate)
        if shutil.which(command[0]):
            return command
    raise BuildError(
        "shmccl needs a C++ compiler, once for each version of PyTorch, and found none. "
        "On Debian or Ubuntu: apt install g++. CXX names another one"
    )


def _options() -> list[str]:
    # Older releases share their pybind11 types only with modules that give the same three names.
    names = {name: getattr(torch._C, f"_{name}", None) for name in _PYBIND_NAMES}
    return [
        *["-std=c++20", "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-Wall"],
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *[f'-D{name}="{value}"' for name, value in names.items() if value is not None],
    ]


def _torch_headers() -> Path:
    """conda-forge keeps them in the prefix that its package's libraries link to.

    torch.utils.cpp_extension knows too, but importing it starts CUDA, which a later fork could then not use.
    """
    if (TORCH / "include/torch").is_dir():
        return TORCH / "include"
    return (TORCH / "lib/libc10.so").resolve().parents[1] / "include"


def _command(output: Path) -> list[str]:
    python_headers = Path(sysconfig.get_path("include"))
    if not (python_headers / "Python.h").exists():
        raise BuildError(
            f"shmccl needs Python's headers, and {python_headers} has no Python.h. On Debian or Ubuntu: "
            f"apt install python{sysconfig.get_python_version()}-dev"
        )
    return [
        *_find_compiler(),
        *_options(),
        *["-isystem", str(_torch_headers()), "-isystem", str(_torch_headers() / "torch/csrc/api/include")],
        *["-isystem", str(python_headers), "-I", str(PREFIX.folder / "include")],
        *[str(PACKAGE / "adapter/module.cpp"), "-o", str(output), str(LIBRARY)],
        *["-L", str(TORCH / "lib"), "-lc10", "-ltorch_cpu", "-ltorch_python"],
    ]


def _explain_failure(command: list[str], result: "subprocess.CompletedProcess[str]") -> str:
    """The first error comes first, since the later ones and the lines around it mostly follow from it."""
    lines = [line for line in result.stderr.splitlines() if line.strip()]
    errors = [line for line in lines if re.search(r"\berror:|\bld(\.\w+)?: (?!warning)", line)]
    cause = (errors or lines or [f"{command[0]} ended with status {result.returncode} and made no file"])[0]
    advice = ""
    if "c++20" in cause.lower():
        advice = "It needs a compiler for C++20, which CXX may name.\n"
    elif "Killed" in cause:
        advice = "The compiler may have run out of memory. `python -m shmccl` compiles ahead of the job.\n"
    return (
        f"shmccl cannot compile its adapter for PyTorch {torch.__version__}: {cause}\n{advice}"
        f"The command and all of its output:\n{shlex.join(command)}\n{result.stderr}"
    )


@contextlib.contextmanager
def _umask_that_spares_the_owner() -> Iterator[int]:
    """Other ranks must be able to open what this one makes, at once."""
    callers = os.umask(0o077)
    os.umask(callers & 0o077)
    try:
        yield callers & 0o077
    finally:
        os.umask(callers)


def build_once(path: Path) -> None:
    partial = path.with_suffix(f".{os.getpid()}.partial")
    command = _command(partial)
    try:
        with _umask_that_spares_the_owner() as umask:
            path.parent.mkdir(parents=True, exist_ok=True)
            lock = path.with_suffix(".lock").open("w")
    except OSError as error:
        raise BuildError(f"shmccl cannot write its cache: {error}. XDG_CACHE_HOME names another") from error
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if path.exists():
            return
        for left_by_a_kill in path.parent.glob(f"{path.stem}.*.partial"):
            left_by_a_kill.unlink(missing_ok=True)
        print(f"shmccl: compiling its adapter for PyTorch {torch.__version__}, this once", file=sys.stderr)
        result = subprocess.run(command, capture_output=True, errors="replace", umask=umask, check=False)
        # The status is lost if the program ignores SIGCHLD.
        if result.returncode != 0 or not partial.exists():
            partial.unlink(missing_ok=True)
            raise BuildError(_explain_failure(command, result))
        partial.replace(path)


def check() -> str:
    """For `shmccl doctor`: says that the adapter loads, or that the tools to compile it are here."""
    path = adapter_path()
    if path.exists() or torch.__version__ < OLDEST_TORCH:
        load_adapter()
        return f"The plugin's adapter is compiled, in {path.parent}"
    _command(path)
    program = _find_compiler()
    trial = [*program, *_options(), "-fsyntax-only", "-x", "c++", "-"]
    result = subprocess.run(
        trial, input="#include <span>", capture_output=True, errors="replace", check=False
    )
    if result.returncode != 0:
        raise BuildError(f"{shlex.join(program)} does not compile C++20. CXX names another compiler")
    return f"The plugin's adapter will be compiled at its first use, by {shlex.join(program)}"
