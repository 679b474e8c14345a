"""PyTorch's own distributed_test suite, from the installed package, as tests for pytest.

Its stock driver knows only the built-in backends, and starts a new interpreter for every rank of every test.
This one makes the same preparations, and forks. It also runs the tests that are reserved for Gloo or MPI by
name, and checks the profiler's events as for a built-in backend.

In the simulator it runs those that need GPUs instead. They ask for NCCL, and get shmccl through the
redirect or through `shmccl exec`.
"""

import importlib
import inspect
import os
import re
import unittest
from datetime import timedelta
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.distributed as dist

import ranks
import simulated

pytestmark = pytest.mark.cuda
BACKEND = "nccl" if simulated.IS_ACTIVE else "shmccl"
SIZE = 4
SIZE_FOR_SUBGROUPS = 8  # the suite's demand

# The tests that do not apply, as patterns, with the reason.
NOT_APPLICABLE = {
    "sparse_all_reduce_sum(_cuda)?": "sparse tensors are refused",
    "SyncBatchNorm_process_group": "needs torchvision, and makes no collective",
    "ddp_logging_data_cpu": 'PyTorch logs the name of any plugin as "custom"',
    "barrier_timeout_(global|group|full_group)": "expects the words of Gloo's error",
    "monitored_barrier_(gloo.*|failure_order|wait_all_ranks)": "expects the words of Gloo's error",
    "DistributedDataParallel_(SyncBatchNorm.*|with_amp.*)|.*iteration_sync_bn": "needs PyTorch's kernels",
    "ddp_compile_static_graph": "needs Triton's kernels",
    "(ddp_profiling|send_recv_nccl)_torch_profiler": "PyTorch's GPU profiler crashes without a real driver",
    "ddp_uneven_inputs": "takes longer in the simulator than a test may",
}
if ranks.BACKEND == "shmccl":
    NOT_APPLICABLE |= {
        "monitored_barrier_allreduce_hang.*": "expects the words of NCCL's error",
        "nccl_high_priority_stream": "constructs ProcessGroupNCCL itself",
        "batch_isend_irecv_self_nccl": "one rank alone makes the first CUDA call, without device_id",
    }


def load_suite() -> Any:
    if simulated.IS_ACTIVE:
        # These would call CUDA before the ranks are forked.
        torch.accelerator.device_count = torch.cuda.device_count
        torch.accelerator.is_available = torch.cuda.is_available
        torch.backends.cudnn.enabled = False
    os.environ.update(BACKEND=BACKEND, WORLD_SIZE=str(SIZE), MASTER_ADDR="127.0.0.1")
    common = importlib.import_module("torch.testing._internal.common_distributed")
    for feature in "gpu", "cuda", "ddp", "subgroup", "plugin":
        common.DistTestCases.backend_feature[feature].add("shmccl")
    module: Any = importlib.import_module("torch.testing._internal.distributed.distributed_test")
    module.PROFILING_SUPPORTED_BACKENDS.append("shmccl")
    module.SEND_RECV_PROFILING_SUPPORTED_BACKENDS.append("shmccl")
    return module


suite = load_suite()
Case: Any = type("Case", (suite.TestDistBackend, suite.DistributedTest._DistTestBase), {"__test__": False})


def needs_gpu(name: str) -> bool:
    test = getattr(Case, name)
    reasons = f"{getattr(test, '_skipped_reason', '')} {getattr(test, '__unittest_skip_why__', '')}"
    return (
        hasattr(test, "_min_gpus_required")
        or bool(re.search("cuda|accelerator|gpu|isend_irecv_(op|mixed_backend)_err", name + reasons, re.I))
        or "@skip_if_no_gpu" in inspect.getsource(test)
    )


def run_in_rank(name: str) -> None:
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    suite.INIT_METHOD = f"file://{ranks.folder()}/second-store"
    if simulated.IS_ACTIVE:
        torch.cuda.set_device(rank)
    elif "accumulate_gradients" in name:
        suite.BACKEND = "gloo"  # which only makes them choose the model for a CPU
    case = Case(name)
    case.rank, case.file_name = rank, str(ranks.folder() / "store")
    timeout = timedelta(seconds=suite.CUSTOM_PG_TIMEOUT.get(name, suite.default_pg_timeout))
    dist.init_process_group(BACKEND, case.init_method, timeout, size, rank)
    case._barrier(timeout=60)
    try:
        getattr(case, name)()
    except unittest.SkipTest as reason:
        (Path(os.environ["TEMP_DIR"]) / "skipped").write_text(f"the suite skips it: {reason}")
    except SystemExit as status:
        reasons = {skip.exit_code: skip.message for skip in suite.TEST_SKIPS.values()}
        (Path(os.environ["TEMP_DIR"]) / "skipped").write_text(reasons[status.code])
    case._barrier(timeout=60)
    dist.destroy_process_group()


@pytest.mark.parametrize("name", unittest.defaultTestLoader.getTestCaseNames(Case))
def test_upstream(name: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    for pattern, reason in NOT_APPLICABLE.items():
        if re.fullmatch(f"test_{pattern}", name):
            pytest.skip(reason)
    if needs_gpu(name) != simulated.IS_ACTIVE:
        pytest.skip("needs no GPU" if simulated.IS_ACTIVE else "needs GPUs")
    is_large = "world size" in getattr(getattr(Case, name), "_skipped_reason", "").lower()
    if is_large and simulated.IS_ACTIVE:
        pytest.skip(f"needs {SIZE_FOR_SUBGROUPS} GPUs")
    monkeypatch.setenv("TEMP_DIR", str(tmp_path))
    for folder in "barrier", "test_dir":
        (tmp_path / folder).mkdir()
    ranks.run(SIZE_FOR_SUBGROUPS if is_large else SIZE, lambda: run_in_rank(name))
    if (tmp_path / "skipped").exists():
        pytest.skip((tmp_path / "skipped").read_text())
