"""PyTorch's own "nccl" backend under `shmccl exec`, and what `exec` and `doctor` say of a PyTorch."""

import json
import os
import re
from pathlib import Path

import pytest
import torch

from commands import PYTHON, ROOT, SHMCCL, failure_of, finish, free_port, output_of, started, torchrun
from simulated.launch import EXEC, count_passes, on_gpus

TRAIN = ROOT / "tests/python/scripts/train.py"
STEPS, GRADIENT_BYTES = 4, 4 * (65 * 2048 + 2049 * 4)
ANNOUNCEMENT = "is running in place of NCCL"


def losses_in(output: str) -> list[float]:
    return list(json.loads(re.findall(r'\{"losses".*\}', output)[0])["losses"])


def nccl_symbols(option: str, *files: object) -> set[str]:
    return set(re.findall(r"^p?nccl\w+", output_of("nm", "-D", "-j", option, *files), re.MULTILINE))


@pytest.fixture(scope="module")
def libnccl() -> str:
    if not torch.version.cuda:
        pytest.skip("this PyTorch is not built for CUDA")
    with started(*EXEC, "printenv", "LD_PRELOAD") as process:
        output = process.communicate()[0]
    if "any build that has CUDA" in output:
        pytest.skip("this shmccl is built without CUDA")
    return output.split()[-1]


def test_the_library_has_every_symbol_that_pytorch_imports(libnccl: str) -> None:
    needed = nccl_symbols("--undefined-only", *Path(torch.__file__).parent.glob("lib/*.so"))
    assert "ncclAllReduce" in needed
    assert needed - nccl_symbols("--defined-only", libnccl) == set()
    assert f"needs {len(needed)} calls of NCCL, and shmccl has them all" in findings()["nccl symbols"]


@pytest.mark.parametrize("kind", ["ddp", "fsdp2"])
def test_an_unchanged_script_trains_as_one_process_does(kind: str, libnccl: str) -> None:
    output = output_of(*on_gpus(2), *EXEC, *torchrun(2), TRAIN, kind, SHMCCL_REPORT="json")
    assert losses_in(output) == pytest.approx(losses_in(output_of(PYTHON, TRAIN)), rel=1e-5)
    assert output.count(ANNOUNCEMENT) == 1
    (report,) = map(json.loads, re.findall(r'\{"shmccl_report".*', output))
    of_gradients = "all_reduce" if kind == "ddp" else "reduce_scatter"
    large = [row for row in report["rows"] if row["operation"] == of_gradients and row["least_bytes"] > 0]
    assert sum(row["bytes"] for row in large) == STEPS * GRADIENT_BYTES


def test_the_backend_behaves_as_with_nccl(libnccl: str) -> None:
    is_old = not hasattr(torch.distributed, "shrink_group")
    assert count_passes(ROOT / "tests/python/under_exec", under_exec=True, may_skip=is_old) > 0


def test_a_killed_rank_ends_the_job_with_the_cause(libnccl: str) -> None:
    """The ranks are started by hand, so that no launcher ends the survivor first."""
    script = """
import os, torch, torch.distributed as dist
rank = int(os.environ["RANK"])
dist.init_process_group("nccl", device_id=torch.device("cuda", rank))
tensor = torch.ones(4, device=rank)
dist.barrier()
if rank == 1:
    os.kill(os.getpid(), 9)
dist.all_reduce(tensor)
print("went on with", tensor.tolist())
"""
    both = 'RANK=1 "$@" & RANK=0 "$@"'
    variables = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    output = failure_of(*on_gpus(2), *EXEC, "sh", "-c", both, "sh", PYTHON, "-c", script, **variables)
    assert re.search(r"rank 1 \(pid \d+\) died during stream all_reduce", output)
    assert "went on with" not in output


def test_each_node_refuses_a_group_that_spans_them(libnccl: str) -> None:
    port = free_port()
    with (
        started(*on_gpus(1), *EXEC, *torchrun(1, port, nodes=2, node=0), TRAIN, "ddp") as first,
        started(*on_gpus(1), *EXEC, *torchrun(1, port, nodes=2, node=1), TRAIN, "ddp") as second,
    ):
        outputs = finish(first, should_fail=True), finish(second, should_fail=True)
    assert "use shmccl's plugin instead: TORCH_SHMCCL_REDIRECT=nccl" in outputs[0]


def make_pytorch(folder: Path, cuda: str | None, source: str = "") -> dict[str, str]:
    """Gives the variables under which Python finds a made-up PyTorch, whose library has this source."""
    (folder / "torch/lib").mkdir(parents=True)
    (folder / "torch/__init__.py").touch()
    (folder / "torch/version.py").write_text(f"__version__ = '9.0'\ncuda = {cuda!r}")
    (folder / "library.c").write_text(source)
    output_of("cc", "-shared", "-fPIC", folder / "library.c", "-o", folder / "torch/lib/libtorch_cuda.so")
    return {"PYTHONPATH": str(folder)}


def findings(**variables: str) -> dict[str, str]:
    with started(SHMCCL, "doctor", "--json", **variables) as process:
        report = json.loads(process.communicate()[0])
    return {each["check"]: f"{each['level']}: {each['finding']}" for each in report["findings"]}


NEWER = "int ncclAllReduce(), ncclTeleport(); int call() { return ncclAllReduce() + ncclTeleport(); }"
SAY_STARTED = [PYTHON, "-c", "print('started')"]


def test_a_newer_pytorch_is_refused_before_the_start(tmp_path: Path, libnccl: str) -> None:
    newer = make_pytorch(tmp_path, torch.version.cuda, NEWER)
    words = r"PyTorch 9.0 needs calls of NCCL that shmccl \S+ lacks: ncclTeleport\."
    for command in SAY_STARTED, [Path(PYTHON).with_name("torchrun")]:
        assert re.search(f"{words} Update shmccl, or use the plugin", failure_of(*EXEC, *command, **newer))
    assert output_of(SHMCCL, "exec", "--no-check", *SAY_STARTED, **newer) == "started\n"
    for command in ["echo", "started"], ["echo", "started", "pip"], ["env", "A=1", *SAY_STARTED]:
        assert re.search(f"warning: {words}.*\nstarted", output_of(*EXEC, *command, **newer))
    assert re.match(f"problem: {words}", findings(**newer)["nccl symbols"])


@pytest.mark.parametrize(
    ("cuda", "words"),
    [
        (torch.version.cuda, "has NCCL built in"),
        (None, "is not built for CUDA"),
        ("99.0", "is built for CUDA 99"),
    ],
)
def test_a_pytorch_that_may_not_use_us_gets_a_warning(
    tmp_path: Path, libnccl: str, cuda: str | None, words: str
) -> None:
    odd = make_pytorch(tmp_path, cuda)
    assert re.search(f"warning: PyTorch 9.0 {words}(.|\n)*started", output_of(*EXEC, *SAY_STARTED, **odd))
    assert any(each.startswith(f"warning: PyTorch 9.0 {words}") for each in findings(**odd).values())


def test_a_damaged_pytorch_is_named_and_does_not_stop_the_command(tmp_path: Path, libnccl: str) -> None:
    damaged = make_pytorch(tmp_path, torch.version.cuda, NEWER)
    os.truncate(tmp_path / "torch/lib/libtorch_cuda.so", 2000)
    assert "is no whole shared library" in output_of(*EXEC, *SAY_STARTED, **damaged)


def test_doctor_checks_the_plugins_compiler(tmp_path: Path) -> None:
    assert f"has PyTorch {torch.__version__}, and shmccl's plugin" in findings()["pytorch"]
    assert findings()["compiler"].startswith("ok: The plugin's adapter is compiled")
    empty = {"XDG_CACHE_HOME": str(tmp_path)}
    assert "will be compiled at its first use" in findings(**empty)["compiler"]
    assert "note: The plugin would not work: false does not" in findings(**empty, CXX="false")["compiler"]
