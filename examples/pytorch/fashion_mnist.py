"""Trains a small network on Fashion-MNIST with DDP: on the GPUs if there are any, else on the CPU.

    torchrun --nproc-per-node 2 fashion_mnist.py
    shmccl run -n 2 python fashion_mnist.py
    python fashion_mnist.py --spawn 2

Nothing in it is special to shmccl but the backend's name.
"""

import argparse
import gzip
import os
import socket
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

SIDE = 28


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--backend", default="shmccl", help="(default: %(default)s)")
    parser.add_argument(
        "--data", type=Path, default="/usr/share/datasets/fashion-mnist", help="(default: %(default)s)"
    )
    parser.add_argument("--epochs", type=int, default=3, help="(default: %(default)s)")
    parser.add_argument(
        "--batch", type=int, default=128, help="rows a step, over all ranks (default: %(default)s)"
    )
    parser.add_argument("--rows", type=int, help="train on the first ROWS images only")
    parser.add_argument("--seed", type=int, help="(default: rank 0 draws one)")
    parser.add_argument("--save", type=Path, help="a file for the trained weights")
    parser.add_argument("--spawn", type=int, metavar="RANKS", help="start the ranks with mp.spawn")
    return parser.parse_args()


def read_idx(path: Path, header_bytes: int) -> torch.Tensor:
    if not path.exists():
        sys.exit(f"{path} is missing. On Debian or Ubuntu: apt install dataset-fashion-mnist")
    content = bytearray(gzip.decompress(path.read_bytes()))
    return torch.frombuffer(content, dtype=torch.uint8, offset=header_bytes)


def read_set(folder: Path, name: str, rows: int | None = None) -> tuple[torch.Tensor, torch.Tensor]:
    images = read_idx(folder / f"{name}-images-idx3-ubyte.gz", 16).view(-1, SIDE * SIDE)
    labels = read_idx(folder / f"{name}-labels-idx1-ubyte.gz", 8)
    return images[:rows] / 255, labels[:rows].long()


def mean_over_ranks(total: torch.Tensor, count: int) -> float:
    sums = torch.stack([total.double(), total.new_tensor(count, dtype=torch.float64)])
    dist.all_reduce(sums)
    return float(sums[0] / sums[1])


def train_epoch(
    model: nn.Module, optimizer: torch.optim.Optimizer, loader: DataLoader, device: torch.device
) -> float:
    total, count = torch.zeros((), device=device), 0
    for images, labels in loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
        total += loss.detach() * len(labels)
        count += len(labels)
    return mean_over_ranks(total, count)


def train(options: argparse.Namespace, device: torch.device) -> None:
    rank, size = dist.get_rank(), dist.get_world_size()
    seeds = [torch.seed() % 2**32 if options.seed is None else options.seed]
    dist.broadcast_object_list(seeds, src=0)
    torch.manual_seed(seeds[0])

    network = nn.Sequential(nn.Linear(SIDE * SIDE, 256), nn.ReLU(), nn.Linear(256, 10)).to(device)
    model = DistributedDataParallel(network)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    dataset = TensorDataset(*read_set(options.data, "train", options.rows))
    sampler = DistributedSampler(dataset, seed=seeds[0])
    loader = DataLoader(
        dataset, max(options.batch // size, 1), sampler=sampler, num_workers=1, multiprocessing_context="fork"
    )
    images, labels = (part[rank::size].to(device) for part in read_set(options.data, "t10k"))

    for epoch in range(1, options.epochs + 1):
        sampler.set_epoch(epoch)
        loss = train_epoch(model, optimizer, loader, device)
        with torch.no_grad():
            accuracy = mean_over_ranks((network(images).argmax(1) == labels).sum(), len(labels))
        if rank == 0:
            print(f"epoch {epoch}: loss {loss:.4f}, test accuracy {accuracy:.1%}", flush=True)
    if rank == 0 and options.save:
        torch.save(network.state_dict(), options.save)


def run_rank(spawned_rank: int | None, options: argparse.Namespace) -> None:
    if spawned_rank is not None:
        os.environ.update(RANK=str(spawned_rank), LOCAL_RANK=str(spawned_rank))
    dist.init_process_group(options.backend, timeout=timedelta(hours=2))
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    if dist.get_rank() == 0:
        print(f"{dist.get_world_size()} ranks on {device.type}, through {dist.get_backend()}", flush=True)
    train(options, device)
    dist.destroy_process_group()


def main() -> None:
    options = parse_options()
    if options.spawn is None and "RANK" in os.environ:
        run_rank(None, options)
        return
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    size = options.spawn or 1
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), WORLD_SIZE=str(size))
    os.environ.setdefault("OMP_NUM_THREADS", str(max(len(os.sched_getaffinity(0)) // size, 1)))
    torch.multiprocessing.spawn(run_rank, (options,), size)


if __name__ == "__main__":
    main()
