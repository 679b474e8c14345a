"""One rank of a fine-tuning of distilgpt2's last two blocks with AdamW and DDP, on The Devil's Dictionary.

shmccl run -n 4 python finetune.py SEED STEPS RESULT.json [FOLDER FOR SAMPLES]
"""

import gzip
import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"
TEXT = "/usr/share/dictd/devil.dict.dz"
TRAINED = ("transformer.h.4.", "transformer.h.5.", "transformer.ln_f.")
ROW_TOKENS = 64
HELD_OUT_EVERY = 20  # rows
RATE = 2e-4
# The simulator is slow, so it gets every seventh run of this many elements.
SAMPLE_RUN = 8192


def read_rows() -> tuple[torch.Tensor, torch.Tensor]:
    """Those to train on, and those held out."""
    with gzip.open(TEXT, "rt") as file:
        text = " ".join(file.read().split())
    tokens = torch.tensor(AutoTokenizer.from_pretrained(MODEL)(text, verbose=False)["input_ids"])
    rows = tokens[: len(tokens) // ROW_TOKENS * ROW_TOKENS].view(-1, ROW_TOKENS)
    is_held_out = torch.arange(len(rows)) % HELD_OUT_EVERY == 0
    return rows[~is_held_out], rows[is_held_out]


def mean_over_ranks(values: list[float]) -> list[float]:
    means = torch.tensor(values, dtype=torch.float64)
    dist.all_reduce(means, dist.ReduceOp.AVG)
    return list(means.tolist())


def error_of_sum(gradient: torch.Tensor) -> float:
    """The relative L2 error against float64, which no wire codes."""
    exact, coded = gradient.double(), gradient.clone()
    dist.all_reduce(exact)
    dist.all_reduce(coded)
    return float((coded - exact).norm() / exact.norm())


def save_sample(values: torch.Tensor, path: Path) -> None:
    runs = values[: len(values) // SAMPLE_RUN * SAMPLE_RUN].view(-1, SAMPLE_RUN)
    runs[::7].flatten().bfloat16().view(torch.int16).numpy().tofile(f"{path}.{dist.get_rank()}")


def main() -> None:
    seed, steps, result = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
    torch.set_num_threads(1)
    dist.init_process_group("shmccl")
    rank, size = dist.get_rank(), dist.get_world_size()
    training, held_out = read_rows()
    order = torch.randperm(len(training), generator=torch.Generator().manual_seed(seed))
    # The model stays in evaluation mode: without dropout a seed sets only the order of the rows.
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(name.startswith(TRAINED))
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    wrapped = DistributedDataParallel(model, gradient_as_bucket_view=True, broadcast_buffers=False)
    optimizer = torch.optim.AdamW(trained, RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)

    losses, errors = [], []
    for step in range(steps):
        row = training[order[(step * size + rank) % len(order)], None]
        if step in (0, steps // 2, steps - 1):
            with wrapped.no_sync():
                wrapped(row, labels=row).loss.backward()
            gradient = torch.cat([parameter.grad.flatten() for parameter in trained])
            errors += [error_of_sum(gradient), error_of_sum(gradient.bfloat16())]
            optimizer.zero_grad()
        if step == steps // 2 and len(sys.argv) > 4:
            weights = torch.cat([parameter.detach().flatten() for parameter in trained])
            save_sample(gradient, Path(sys.argv[4], "gradients"))
            save_sample(weights, Path(sys.argv[4], "weights"))
        loss = wrapped(row, labels=row).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        losses.append(loss.item())

    with torch.no_grad():
        mine = held_out[: len(held_out) // size * size][rank::size]
        final = sum(model(row, labels=row).loss.item() for row in mine[:, None]) / len(mine)
    *losses, final = mean_over_ranks([*losses, final])
    if rank == 0:
        result.write_text(json.dumps({"losses": losses, "held_out": final, "error": max(errors)}))
    dist.destroy_process_group()


main()
