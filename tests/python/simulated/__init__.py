"""Runs tests on CUDA tensors in the simulator, with the installed PyTorch and the installed package."""

import os
import re
import tempfile
from pathlib import Path

import pytest
import torch

from commands import PYTHON, ROOT, output_of

IS_ACTIVE = "GPUSIM_RUN" in os.environ
GPUS = 4


def count_passes(*selection: object, may_skip: bool = False) -> int:
    """Fails unless all pass. Work starts late, so that whatever does not wait for it sees old data."""
    build = Path(os.environ.get("BUILD_DIR", ROOT / "build"))
    runtime = build / f"sim/libcudart.so.{str(torch.version.cuda).split('.')[0]}"
    if not runtime.exists():
        pytest.skip(f"there is no simulator for this PyTorch's CUDA: {runtime} is missing")
    with tempfile.TemporaryDirectory() as folder:
        driver = Path(folder) / "libcuda.so.1"
        source = Path(__file__).with_name("driver.c")
        output_of("cc", "-shared", "-fPIC", f"-Wl,-soname,{driver.name}", source, "-o", driver, "-ldl")
        # PyTorch names its own runtime through DT_RPATH, which only a preloaded library beats.
        output = output_of(
            *[build / "bin/gpusim", "--box", f"{GPUS}x4090", "--set", "start_delay_ms=2", "--"],
            *["env", f"LD_PRELOAD={driver} {runtime}", PYTHON, "-m", "pytest", "-m", "cuda", *selection],
        )
    assert may_skip or "skipped" not in output.splitlines()[-1], output
    return int(re.findall(r"(\d+) passed", output)[-1])
