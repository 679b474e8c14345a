import ctypes
import os

import pytest
import torch
import torch.distributed.tensor  # imported before the fork, to save each rank seconds in assert_close

import ranks
import simulated
from shmccl import compiler

# Ranks inherit all of this. Gloo stays on the loopback interface, and no thread pool exists at a fork.
os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1", PYTORCH_NVML_BASED_CUDA_CHECK="1")
torch.set_num_threads(1)

if simulated.IS_ACTIVE:
    # Without NVML, PyTorch would count the GPUs through CUDA, and no rank could be forked after that.
    torch.cuda._device_count_nvml = lambda: simulated.GPUS


def pytest_report_header() -> str:
    return f"torch {torch.__version__}, shmccl from {compiler.PACKAGE}"


@pytest.fixture(scope="session", autouse=True)
def _adapter() -> None:
    """Compiled here, so that no test's deadline includes it."""
    if ranks.BACKEND == "shmccl":
        compiler.load_adapter()
    if simulated.IS_ACTIVE:
        ctypes.CDLL(None).gpusim_decode()  # once, rather than in every rank


@pytest.fixture
def never_gated(monkeypatch: pytest.MonkeyPatch) -> None:
    """Turns gating off, since a gated call blocks the host where ranks share a GPU."""
    monkeypatch.setenv("SHMCCL_SHARED_GPU", "spin")
