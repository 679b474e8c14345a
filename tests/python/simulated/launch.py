"""Starts commands and other tests in the simulator, with the installed PyTorch and the installed package."""

import os
import re
from pathlib import Path

import pytest
import torch

from commands import PYTHON, ROOT, SHMCCL, output_of
from simulated import GPUS

EXEC = [SHMCCL, "exec", "--"]


def on_gpus(count: int) -> list[object]:
    """The beginning of a command. Work starts late, so that whatever does not wait for it sees old data."""
    build = Path(os.environ.get("BUILD_DIR", ROOT / "build"))
    runtime = build / f"sim/libcudart.so.{str(torch.version.cuda).split('.')[0]}"
    if not runtime.exists():
        pytest.skip(f"there is no simulator for this PyTorch's CUDA: {runtime} is missing")
    return [Path(__file__).with_name("run"), "--box", f"{count}x4090", "--set", "start_delay_ms=2", "--"]


def count_passes(*selection: object, under_exec: bool = False, may_skip: bool = False) -> int:
    """Runs the selected tests that take CUDA tensors, and fails unless all pass."""
    pytest_command = [PYTHON, "-m", "pytest", "-m", "cuda", *selection]
    output = output_of(*on_gpus(GPUS), *(EXEC if under_exec else []), *pytest_command)
    assert may_skip or "skipped" not in output.splitlines()[-1], output
    return int(re.findall(r"(\d+) passed", output)[-1])
