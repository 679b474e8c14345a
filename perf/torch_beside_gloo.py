"""Times dist.all_reduce and a step of DDP through shmccl and through Gloo, on CPU tensors.

    shmccl run -n 2 python torch_beside_gloo.py

The contenders take turns, and each figure is the median over the turns of the slowest rank's mean. In
groups of one nothing is exchanged, so that column shows what DDP's own copies add to no_sync.
"""

import argparse
import contextlib
import functools
import json
import os
import statistics
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

KIB = 1024
SIZES = {
    "4 B": 4,
    "1 KiB": KIB,
    "16 KiB": 16 * KIB,
    "64 KiB": 64 * KIB,
    "1 MiB": KIB**2,
    "25 MiB": 25 * KIB**2,
}
TURNS = 41
Action = Callable[[], object]


def mean_seconds(action: Action, repeats: int) -> float:
    dist.barrier()
    start = time.perf_counter()
    for _ in range(repeats):
        action()
    mean = torch.tensor((time.perf_counter() - start) / repeats, dtype=torch.float64)
    dist.all_reduce(mean, dist.ReduceOp.MAX)
    return float(mean)


def race(actions: dict[str, Action], seconds: float) -> dict[str, float]:
    repeats = {}
    for name, action in actions.items():
        mean_seconds(action, 3)
        repeats[name] = max(round(seconds / TURNS / mean_seconds(action, 3)), 2)
    turns = [{name: mean_seconds(actions[name], repeats[name]) for name in actions} for _ in range(TURNS)]
    return {name: statistics.median(turn[name] for turn in turns) for name in actions}


def reduction(group: dist.ProcessGroup, size_in_bytes: int) -> Action:
    tensor = torch.ones(size_in_bytes // 4)
    dist.all_reduce(tensor, group=group)
    if not tensor.eq(dist.get_world_size()).all():
        raise RuntimeError(f"{dist.get_backend(group)} gave a wrong sum")
    return functools.partial(dist.all_reduce, tensor.zero_(), group=group)


def ddp_step(group: dist.ProcessGroup, *, synchronize: bool, bucket_views: bool) -> Action:
    layers = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(12)))
    model = DistributedDataParallel(layers, process_group=group, gradient_as_bucket_view=bucket_views)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    batch = torch.randn(16, 1024)

    def step() -> None:
        with contextlib.nullcontext() if synchronize else model.no_sync():
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()

    return step


def measure(seconds: float) -> dict[str, dict[str, dict[str, float]]]:
    groups = {name: dist.new_group(backend=name) for name in ("gloo", "shmccl")}
    just_me, _ = dist.new_subgroups(group_size=1)
    results: dict[str, dict[str, dict[str, float]]] = {"all_reduce": {}, "ddp": {}}
    for label, size in SIZES.items():
        results["all_reduce"][label] = race({name: reduction(groups[name], size) for name in groups}, seconds)
    for label, views in ("default", False), ("gradient_as_bucket_view", True):
        steps = {name: ddp_step(groups[name], synchronize=True, bucket_views=views) for name in groups}
        steps["no_sync"] = ddp_step(groups["gloo"], synchronize=False, bucket_views=views)
        steps["unshared"] = ddp_step(just_me, synchronize=True, bucket_views=views)
        results["ddp"][label] = race(steps, 4 * seconds)
    return results


def report(results: dict[str, dict[str, dict[str, float]]]) -> None:
    print(f"PyTorch {torch.__version__}, {dist.get_world_size()} ranks, threads: {torch.get_num_threads()}")
    print("\n| all_reduce | Gloo (us) | shmccl (us) | times faster |\n|---|---:|---:|---:|")
    for label, row in results["all_reduce"].items():
        gloo, shmccl = row["gloo"] * 1e6, row["shmccl"] * 1e6
        print(f"| {label} | {gloo:.1f} | {shmccl:.1f} | {gloo / shmccl:.1f} |")
    print(
        "\n| DDP step | no_sync (ms) | groups of one (ms) | Gloo (ms) | shmccl (ms) | share of Gloo's gap |"
    )
    print("|---|---:|---:|---:|---:|---:|")
    for label, row in results["ddp"].items():
        alone, unshared, gloo, shmccl = (
            row[name] * 1e3 for name in ("no_sync", "unshared", "gloo", "shmccl")
        )
        share = (shmccl - alone) / (gloo - alone)
        print(f"| {label} | {alone:.1f} | {unshared:.1f} | {gloo:.1f} | {shmccl:.1f} | {share:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=3, help="for each contender and size (default: 3)")
    parser.add_argument("--json", action="store_true", help="print seconds as JSON instead of tables")
    options = parser.parse_args()
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    os.environ.setdefault("TORCH_FR_BUFFER_SIZE", "0")  # or Gloo alone would pay for the flight recorder
    dist.init_process_group("shmccl")
    results = measure(options.seconds)
    if dist.get_rank() == 0 and options.json:
        print(json.dumps(results))
    elif dist.get_rank() == 0:
        report(results)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
