"""Which major version of CUDA the installed PyTorch and the driver have. This imports no PyTorch."""

import ctypes
import importlib.util
import re
from pathlib import Path


def major_of_torch() -> int | None:
    """None without PyTorch, or with one for CPUs."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return None
    try:
        text = Path(spec.origin).with_name("version.py").read_text()
    except OSError:
        return None
    match = re.search(r"""^cuda\b.*= *['"](\d+)\.""", text, re.MULTILINE)
    return int(match[1]) if match else None


def major_of_driver() -> int | None:
    """The newest that it can run, or None without a driver. CUDA is not initialised, so a fork may follow."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except (OSError, AttributeError):
        return None
    return version.value // 1000 or None
