"""The packages that call NCCL themselves, rather than through PyTorch."""

import importlib
import re
from collections.abc import Callable

import pytest

from commands import torchrun
from offline import BINDINGS, SCRIPTS, output_offline
from simulated.launch import EXEC, on_gpus
from test_exec import ANNOUNCEMENT, libnccl, nccl_symbols

__all__ = ["libnccl"]  # a fixture


def named_in_sources(package: str) -> set[str]:
    """Those in its tables for ctypes, and those that the C++ of its allocator calls."""
    names = set()
    for path in (BINDINGS / package).rglob("pynccl_wrapper.py"):
        names.update(re.findall(r'Function\(\s*"(nccl\w+)"', path.read_text()))
    for path in (BINDINGS / package).rglob("pynccl_allocator.py"):
        for source in re.findall(r'allocator_source = """(.*?)"""', path.read_text(), re.DOTALL):
            names.update(re.findall(r"\b(nccl[A-Z]\w+)\(", source))
    return names


def looked_up_by_nccl4py() -> set[str]:
    table = importlib.import_module("nccl.bindings._internal.nccl")._inspect_function_pointers()
    return {name.lstrip("_") for name in table}


# CuPy can only be read: it links CUDA's runtime statically, so it does not find the simulated GPUs.
READERS: dict[str, Callable[[], set[str]]] = {
    "vllm": lambda: named_in_sources("vllm"),
    "sglang": lambda: named_in_sources("sglang"),
    "cupy": lambda: nccl_symbols("--undefined-only", *BINDINGS.glob("cupy_backends/**/nccl.*.so")),
    "nccl4py": looked_up_by_nccl4py,
}


@pytest.mark.parametrize("package", READERS)
def test_the_library_has_every_symbol_that_is_bound_by(package: str, libnccl: str) -> None:
    needed = READERS[package]()
    print(f"{package} binds {len(needed)} symbols")
    assert {"ncclGetVersion", "ncclAllReduce"} <= needed
    assert needed - nccl_symbols("--defined-only", libnccl) == set()


@pytest.mark.parametrize("script", ["use_vllm.py", "use_nccl4py.py"])
def test_the_calls_agree_with_gloo(script: str) -> None:
    output = output_offline(*on_gpus(2), *EXEC, *torchrun(2), SCRIPTS / script, PYTHONPATH=str(BINDINGS))
    assert output.count(ANNOUNCEMENT) == 1, output
    assert output.count("agrees with Gloo") == 2, output
