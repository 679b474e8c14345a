"""Frameworks that ask for NCCL, under their launchers on two simulated GPUs, against one process on the CPU.

Each is run through `shmccl exec`, and with the plugin's redirect.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from commands import PYTHON, torchrun
from offline import SCRIPTS, output_offline
from simulated.launch import EXEC, on_gpus
from test_exec import ANNOUNCEMENT, losses_in

BIN = Path(PYTHON).parent
NO_GPUS = {"CUDA_VISIBLE_DEVICES": ""}


@dataclass
class Way:
    """How shmccl comes under a program, and the line that says so."""

    notice: str
    prefix: list[object] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)

    def check(self, expected: list[float], *command: object, **variables: str) -> str:
        output = output_offline(*on_gpus(2), *self.prefix, *command, **self.variables, **variables)
        assert output.count(self.notice) == 1, output
        assert losses_in(output) == pytest.approx(expected, rel=1e-5)
        return output


WAYS = {
    "exec": Way(ANNOUNCEMENT, prefix=[*EXEC]),
    "plugin": Way('so "nccl" becomes "shmccl"', variables={"TORCH_SHMCCL_REDIRECT": "nccl"}),
}
pytestmark = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


def trainer(ranks: int) -> list[object]:
    """It uses SGD and does not clip, since Adam and clipping would hide gradients of the wrong scale."""
    return [
        *[SCRIPTS / "train_transformers.py", f"--per_device_train_batch_size={4 // ranks}", "--max_steps=4"],
        *["--optim=sgd", "--learning_rate=0.3", "--max_grad_norm=0", "--logging_steps=1"],
        *["--report_to=none", "--save_strategy=no"],
    ]


@pytest.fixture(scope="module")
def trainer_losses() -> list[float]:
    losses = losses_in(output_offline(PYTHON, *trainer(1), **NO_GPUS))
    assert losses[-1] < losses[0] - 1
    return losses


def test_trainer_under_torchrun(way: Way, trainer_losses: list[float]) -> None:
    way.check(trainer_losses, *torchrun(2), *trainer(2))


def test_trainer_under_accelerate_launch(way: Way, trainer_losses: list[float]) -> None:
    launch = [BIN / "accelerate", "launch", "--multi_gpu", "--num_processes=2", "--main_process_ip=127.0.0.1"]
    way.check(trainer_losses, *launch, *trainer(2))


def test_zero_3_under_the_deepspeed_launcher(way: Way, trainer_losses: list[float]) -> None:
    launch = [BIN / "deepspeed", "--hostfile=/dev/null", "--num_gpus=2", "--master_addr=127.0.0.1"]
    config = f"--deepspeed={SCRIPTS / 'zero3.json'}"
    output = way.check(trainer_losses, *launch, *trainer(2), config, SHMCCL_LOG="info")
    assert re.search(r"\breduce_scatter of ", output), "the gradients were not sharded"


def test_lightning_with_its_default_strategy(way: Way) -> None:
    command = PYTHON, SCRIPTS / "train_lightning.py"
    way.check(losses_in(output_offline(*command, **NO_GPUS)), *command)


def test_mpirun(way: Way) -> None:
    """The script takes its rank from Open MPI's variables, as those that are written for mpirun do."""
    script = """
import os, runpy, sys
for ours, theirs in {"RANK": "RANK", "LOCAL_RANK": "LOCAL_RANK", "WORLD_SIZE": "SIZE"}.items():
    os.environ[ours] = os.environ[f"OMPI_COMM_WORLD_{theirs}"]
runpy.run_path(sys.argv.pop(1))
"""
    train = SCRIPTS / "train.py"
    launch = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    expected = losses_in(output_offline(PYTHON, train))
    way.check(expected, *launch, PYTHON, "-c", script, train, "ddp", MASTER_PORT="29500")
