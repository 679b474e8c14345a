"""The Fashion-MNIST example under each launcher, against the weights that one process reaches."""

import re
from pathlib import Path

import pytest
import torch

from commands import EXAMPLES, PYTHON, SHMCCL, finish, free_port, output_of, started, torchrun

EXAMPLE = [EXAMPLES / "fashion_mnist.py", "--rows=2560", "--epochs=2", "--seed=1"]
Weights = dict[str, torch.Tensor]


@pytest.fixture(scope="module")
def alone(tmp_path_factory: pytest.TempPathFactory) -> Weights:
    path = tmp_path_factory.mktemp("alone") / "weights"
    assert "through gloo" in output_of(
        SHMCCL, "run", "-n1", PYTHON, *EXAMPLE, "--backend=gloo", f"--save={path}"
    )
    return dict(torch.load(path, map_location="cpu"))


def check_training(output: str, size: int, path: Path, alone: Weights) -> None:
    assert re.search(rf"{size} ranks on \w+, through shmccl", output)
    assert float(re.findall(r"test accuracy ([\d.]+)%", output)[-1]) > 60
    torch.testing.assert_close(dict(torch.load(path, map_location="cpu")), alone, rtol=0, atol=1e-3)


def test_torchrun(tmp_path: Path, alone: Weights) -> None:
    output = output_of(*torchrun(2), *EXAMPLE, f"--save={tmp_path}/weights")
    check_training(output, 2, tmp_path / "weights", alone)


def test_mp_spawn(tmp_path: Path, alone: Weights) -> None:
    output = output_of(PYTHON, *EXAMPLE, "--spawn=2", f"--save={tmp_path}/weights")
    check_training(output, 2, tmp_path / "weights", alone)


def test_shmccl_run_with_a_script_that_names_nccl(tmp_path: Path, alone: Weights) -> None:
    command = [SHMCCL, "run", "-n2", PYTHON, *EXAMPLE, "--backend=nccl", f"--save={tmp_path}/weights"]
    output = output_of(*command, TORCH_SHMCCL_REDIRECT="nccl")
    check_training(output, 2, tmp_path / "weights", alone)
    assert output.count('TORCH_SHMCCL_REDIRECT is set, so "nccl" becomes "shmccl"') == 1


def test_two_torchrun_agents_count_as_two_machines(tmp_path: Path, alone: Weights) -> None:
    port, script = free_port(), [*EXAMPLE, f"--save={tmp_path}/weights"]
    with (
        started(*torchrun(2, port, nodes=2, node=0), *script, SHMCCL_LOG="info") as first,
        started(*torchrun(2, port, nodes=2, node=1), *script, SHMCCL_LOG="info") as second,
    ):
        outputs = finish(first), finish(second)
    check_training(outputs[0], 4, tmp_path / "weights", alone)
    for output in outputs:
        assert re.search(r"\breduce of ", output) and "all_reduce of" not in output


@pytest.mark.parametrize("nodes", ["aa", "ab"])
def test_a_script_may_end_with_calls_under_way_and_use_its_group_at_exit(nodes: str) -> None:
    script = f"""
import atexit, os, threading, torch, torch.distributed as dist
os.environ["GROUP_RANK"] = "{nodes}"[int(os.environ["RANK"])]
atexit.register(lambda: dist.barrier() or print("met at exit"))
dist.init_process_group("shmccl")
threading.Thread(target=dist.recv, args=(torch.zeros(1), None, None, 1), daemon=True).start()
group = dist.new_group()
dist.irecv(torch.zeros(1), 1 - dist.get_rank()).get_future().then(lambda _: None)
dist.all_reduce(torch.zeros(1), group=group, async_op=True) if dist.get_rank() else None
"""
    assert output_of(SHMCCL, "run", "-n2", PYTHON, "-c", script).count("met at exit") == 2


def test_a_daemon_thread_that_is_in_pytorch_at_the_exit_does_not_crash_it() -> None:
    """The exit wakes one that waits for a peer. This one is always awake, and the exit is slow."""
    script = """
import threading, time, torch, torch.distributed as dist
dist.init_process_group("shmccl")
work = dist.all_reduce(torch.zeros(1), async_op=True)
work.wait()
def wait_again_and_again(wait=work.wait):
    while True:
        wait()
class Slow:
    def __del__(self, sleep=time.sleep):
        sleep(0.2)
torch.slow = Slow()
threading.Thread(target=wait_again_and_again, daemon=True).start()
"""
    assert output_of(SHMCCL, "run", "-n1", PYTHON, "-c", script) == ""
