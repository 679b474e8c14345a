"""gpu-check's part for PyTorch: DDP on CUDA tensors over shmccl, against the same steps on the CPU.

--backend=nccl is for a run under `shmccl exec`.
Each figure is a line of JSON on stdout. --find only looks for a GPU, and --prepare only
compiles the plugin's adapter.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

STATUS_LACKING = 77
ROWS_PER_RANK = 16
FEATURES = 64
TOLERANCE = 1e-4
IS_SIMULATED = "GPUSIM_RUN" in os.environ
STEPS = 3 if IS_SIMULATED else 20


def leave_out(reason: str) -> NoReturn:
    print(reason)
    sys.exit(STATUS_LACKING)


def figure(name: str, value: object) -> None:
    print(json.dumps({"name": name, "value": value, "unit": ""}), flush=True)


def preload_simulator() -> None:
    """PyTorch names its own runtime through DT_RPATH, which only LD_PRELOAD overrides."""
    if "libcudart" in os.environ.get("LD_PRELOAD", ""):
        return
    # LD_PRELOAD cannot hold a blank, so it gets bare names, which gpusim's LD_LIBRARY_PATH resolves.
    runtime = next(Path(__file__).parents[1].glob("sim/libcudart.so.*"))
    os.environ["LD_PRELOAD"] = f"libtorch_driver.so {runtime.name} {os.environ.get('LD_PRELOAD', '')}"
    os.execv(sys.executable, [sys.executable, "-B", *sys.argv])


if IS_SIMULATED:
    preload_simulator()
try:
    import torch
    import torch.distributed as dist
except ImportError as error:
    leave_out(f"{sys.executable} has no PyTorch ({error}); --python names another")

import shmccl  # noqa: E402
from shmccl import compiler  # noqa: E402


def find_gpu() -> None:
    if not torch.version.cuda or not torch.cuda.is_available():
        leave_out(f"PyTorch {torch.__version__} finds no GPU")
    figure("PyTorch", str(torch.__version__))


def prepare() -> None:
    try:
        compiler.load_adapter()
    except compiler.BuildError as error:
        if str(error).startswith("shmccl needs"):
            leave_out(str(error))
        raise


def train(device: "torch.device", rows: slice, ranks: int) -> "torch.Tensor":
    """Returns all weights. Every caller draws the same batches, and trains on its rows of them."""
    torch.manual_seed(0)
    layers = torch.nn.Linear(FEATURES, 128), torch.nn.Tanh(), torch.nn.Linear(128, 4)
    model = torch.nn.Sequential(*layers).to(device)
    if device.type == "cuda":
        model = torch.nn.parallel.DistributedDataParallel(model, device_ids=[device], bucket_cap_mb=0.01)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
    for _ in range(STEPS):
        inputs = torch.randn(ranks * ROWS_PER_RANK, FEATURES)[rows].to(device)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), inputs[:, :4]).backward()
        optimizer.step()
    return torch.cat([weights.detach().cpu().flatten() for weights in model.parameters()])


def be_rank(rank: int, ranks: int, store: str, backend: str) -> None:
    if IS_SIMULATED:
        from simulated import kernels

        kernels.install()
    # TF32, which some containers turn on, would round more than the tolerance allows.
    torch.set_float32_matmul_precision("highest")
    device = torch.device("cuda", rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    shmccl.register()
    dist.init_process_group(backend, init_method=f"file://{store}", rank=rank, world_size=ranks)
    on_gpu = train(device, slice(rank * ROWS_PER_RANK, (rank + 1) * ROWS_PER_RANK), ranks)
    everyones = [torch.empty_like(on_gpu, device=device) for _ in range(ranks)]
    dist.all_gather(everyones, on_gpu.to(device))
    dist.destroy_process_group()
    if rank > 0:
        return
    distance = float((on_gpu - train(torch.device("cpu"), slice(None), ranks)).abs().max())
    if not distance < TOLERANCE:
        sys.exit(f"the weights are {distance} from those of the CPU")
    figure("largest difference from the CPU's weights", distance)
    if not all(torch.equal(weights.cpu(), on_gpu) for weights in everyones):
        sys.exit("the ranks' weights differ")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--find", action="store_true")
    parser.add_argument("--prepare", action="store_true")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--backend", default="shmccl")
    options = parser.parse_args()
    if options.find:
        find_gpu()
    elif options.prepare:
        prepare()
    else:
        os.environ["TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"] = os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
        with tempfile.TemporaryDirectory() as folder:
            # This process has not used CUDA, and its forks need not import PyTorch again.
            arguments = options.ranks, f"{folder}/store", options.backend
            torch.multiprocessing.start_processes(be_rank, arguments, options.ranks, start_method="fork")
