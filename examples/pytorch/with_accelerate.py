"""torchrun --nproc-per-node 2 with_accelerate.py"""

import torch
from accelerate import Accelerator, InitProcessGroupKwargs
from torch.utils.data import DataLoader

import plane

if torch.cuda.is_available():
    accelerator = Accelerator(kwargs_handlers=[InitProcessGroupKwargs(backend="shmccl")])
else:
    # On CPUs Accelerate ignores the name, but takes over a group that exists.
    torch.distributed.init_process_group("shmccl")
    accelerator = Accelerator(cpu=True)

model = plane.make_model()
loader = DataLoader(plane.make_data(), plane.BATCH // accelerator.num_processes)
model, optimizer, loader = accelerator.prepare(model, plane.make_optimizer(model), loader)
for _ in range(plane.EPOCHS):
    for inputs, targets in loader:
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        accelerator.backward(loss)
        optimizer.step()
    accelerator.print(f"last losses: {accelerator.gather(loss.detach()).tolist()}")
accelerator.print(plane.describe(model))
accelerator.end_training()
