"""Which of the package's builds is used, and the `shmccl` on PATH that starts its command."""

import shutil
from importlib import metadata
from pathlib import Path

import pytest
import torch

import shmccl
from commands import PYTHON, SHMCCL, failure_of, output_of
from shmccl import cuda, prefix


def test_the_package_brings_the_command() -> None:
    assert metadata.version("shmccl") in output_of(SHMCCL, "--version")


def test_the_cuda_of_torch_is_read_without_importing_it() -> None:
    script = "import sys; from shmccl import cuda; print(cuda.major_of_torch(), 'torch' in sys.modules)"
    assert output_of(PYTHON, "-c", script).split() == [str(torch.version.cuda).split(".")[0], "False"]


def test_the_cuda_of_the_driver_is_read(tmp_path: Path) -> None:
    source = tmp_path / "driver.c"
    source.write_text("int cuDriverGetVersion(int *version) { *version = 12080; return 0; }")
    output_of("cc", "-shared", "-fPIC", source, "-o", tmp_path / "libcuda.so.1")
    script = "from shmccl import cuda; print(cuda.major_of_driver())"
    assert output_of(PYTHON, "-c", script, LD_LIBRARY_PATH=str(tmp_path)) == "12\n"


@pytest.mark.parametrize(
    ("builds", "torch_major", "driver_major", "chosen"),
    [
        ("cuda12 cuda13", 12, 13, "cuda12"),
        ("cuda12 cuda13", 13, None, "cuda13"),
        ("cuda12 cuda13", None, 12, "cuda12"),
        ("cuda12 cuda13", None, None, "cuda13"),
        ("cuda12 cuda13", 14, 14, "cuda13"),
        ("cuda12 cuda13", 11, 11, "cuda12"),
        ("cuda13", 12, 12, "cuda13"),
        (".", 13, 13, "."),
    ],
)
def test_the_choice_follows_torch_and_then_the_driver(
    tmp_path: Path,
    monkeypatch: pytest.MonkeyPatch,
    builds: str,
    torch_major: int | None,
    driver_major: int | None,
    chosen: str,
) -> None:
    for build in builds.split():
        (tmp_path / build / "lib").mkdir(parents=True)
        (tmp_path / build / prefix.LIBRARY).touch()
        if build.startswith("cuda"):
            (tmp_path / build / f"lib/libcudart.so.{build.removeprefix('cuda')}").touch()
    monkeypatch.setattr(shmccl, "__path__", [str(tmp_path)])
    monkeypatch.setattr(cuda, "major_of_torch", lambda: torch_major)
    monkeypatch.setattr(cuda, "major_of_driver", lambda: driver_major)
    assert prefix.choose().folder == tmp_path / chosen


def copy_without_builds(folder: Path) -> Path:
    ignored = shutil.ignore_patterns("cuda[0-9]*", "bin", "lib")
    return Path(shutil.copytree(shmccl.__path__[0], folder / "shmccl", ignore=ignored))


def test_the_command_starts_as_if_python_had_not_been_there(tmp_path: Path) -> None:
    """cat stands in for the C command, and shows its own state."""
    command = copy_without_builds(tmp_path) / "bin/shmccl"
    command.parent.mkdir()
    (command.parents[1] / "lib").symlink_to(prefix.choose().folder / "lib")
    command.symlink_to(str(shutil.which("cat")))

    def state(program: Path) -> set[str]:
        start = ["env", "-i", "--ignore-signal=HUP", f"PYTHONPATH={tmp_path}", "LANG=C", "ODD=a=ä", program]
        status = output_of(*start, "/proc/self/status").splitlines()
        signals = {line for line in status if line.startswith(("SigIgn", "SigBlk"))}
        return signals | set(output_of(*start, "/proc/self/environ").split("\0"))

    direct, through_python = state(command), state(SHMCCL)
    (added,) = through_python ^ direct
    name, _, python = added.partition("=")
    assert (name, Path(python).parent) == ("_SHMCCL_PYTHON", Path(PYTHON).parent)


def test_a_package_that_was_not_built_says_so(tmp_path: Path) -> None:
    copy_without_builds(tmp_path)
    output = failure_of(SHMCCL, "--version", PYTHONPATH=str(tmp_path))
    assert "Install the package with pip" in output and "Traceback" not in output
