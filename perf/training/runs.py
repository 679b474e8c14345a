"""The training runs, and the simulator's counts for their data. Each leaves its result in a folder."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch

RANKS = 4
CHECKPOINT_HEADER_BYTES = 40
Result = dict[str, Any]


def run(command: list[Any], wire: str) -> str:
    environment = os.environ | {"SHMCCL_WIRE": wire}
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"perf/wires: {' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def run_trainer(build: Path, wire: str, *options: Any) -> str:
    launcher = [build / "bin/shmccl", "run", "-n", RANKS]
    return run([*launcher, build / "bin/train_mnist", "--backend", "cpu", *options], wire)


def read_state(build: Path, checkpoint: Path, *options: Any) -> list[torch.Tensor]:
    """The trainer's weights and their velocities, after an exact run."""
    checkpoint.unlink(missing_ok=True)
    run_trainer(build, "exact", "--checkpoint", checkpoint, *options)
    state = bytearray(checkpoint.read_bytes()[CHECKPOINT_HEADER_BYTES:-4])
    return list(torch.frombuffer(state, dtype=torch.float32).chunk(2))


def save_trainer_samples(build: Path, samples: Path) -> None:
    for rank in range(RANKS):
        # After one step the velocities are the gradient. Each rank gets that of another seed.
        _, gradient = read_state(build, samples / "checkpoint", "--seed", rank, "--steps", 1)
        weights, _ = read_state(build, samples / "checkpoint", "--seed", rank)
        for name, values in (("gradients", gradient), ("weights", weights)):
            # Three copies in bfloat16 are large enough to be coded.
            values.repeat(3).bfloat16().view(torch.int16).numpy().tofile(samples / f"{name}.{rank}")


def fashion_mnist(build: Path, wire: str, seed: int, _: int, result: Path, samples: Path | None) -> None:
    output = run_trainer(build, wire, "--seed", seed, "--verbose")
    losses = [float(loss) for loss in re.findall(r"^step \d+: loss (\S+)", output, re.MULTILINE)]
    (held_out,) = re.findall(r"^test loss: (\S+)", output, re.MULTILINE)
    if samples:
        save_trainer_samples(build, samples)
    result.write_text(json.dumps({"losses": losses, "held_out": float(held_out)}))


def distilgpt2(build: Path, wire: str, seed: int, steps: int, result: Path, samples: Path | None) -> None:
    launcher = [build / "bin/shmccl", "run", "-n", RANKS, sys.executable]
    script = Path(__file__).with_name("finetune.py")
    run([*launcher, script, seed, steps, result, *([samples] if samples else [])], wire)


def count_bytes(build: Path, wire: str, collective: str, sample: Path) -> int:
    """Both ways over the busiest links of four simulated GPUs, for the bfloat16 data in `sample`.RANK."""
    size = Path(f"{sample}.0").stat().st_size
    launcher = [build / "bin/gpusim", "--box", "4x4090", "--", build / "bin/shmccl", "run"]
    counts = json.loads(run([*launcher, build / "bin/counts", collective, size, sample], wire))
    return int(counts["bytes_up"] + counts["bytes_down"])
