"""An ordinary training script: "nccl" on GPUs under torchrun, or one process on the CPU without it.

Its argument is ddp or fsdp2. Every rank draws the same batches and takes its rows of them, so the losses that
it prints do not depend on the number of ranks.
"""

import json
import os
import sys

import torch
import torch.distributed as dist
from torch import nn

ROWS, FEATURES, STEPS = 32, 64, 4

torch.manual_seed(0)
model: nn.Module = nn.Sequential(nn.Linear(FEATURES, 2048), nn.Tanh(), nn.Linear(2048, 4))
rank, size, device = 0, 1, torch.device("cpu")
if "RANK" in os.environ:
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    rank, size = dist.get_rank(), dist.get_world_size()
    model.to(device)
    if sys.argv[1] == "fsdp2":
        from torch.distributed.fsdp import fully_shard

        fully_shard(model)
    else:
        model = nn.parallel.DistributedDataParallel(model)

optimizer = torch.optim.SGD(model.parameters(), lr=0.005)
losses = []
for _ in range(STEPS):
    rows = torch.randn(ROWS, FEATURES)[rank::size].to(device)
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(rows), rows[:, :4])
    loss.backward()
    optimizer.step()
    mean = loss.detach().clone()
    if size > 1:
        dist.all_reduce(mean, dist.ReduceOp.AVG)
    losses.append(mean.item())
if rank == 0:
    print(json.dumps({"losses": losses}))
if size > 1:
    dist.destroy_process_group()
