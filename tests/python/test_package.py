"""Loading the package, and compiling the adapter."""

import os
import shutil
import signal
import sysconfig
from pathlib import Path

import pytest
import torch

import ranks
from commands import PYTHON, ROOT, output_of
from shmccl import compiler, cuda, prefix


def test_importing_torch_registers_the_backend_and_loads_nothing_more() -> None:
    script = """
import sys, torch
assert "shmccl" in torch.distributed.Backend.backend_list
assert "shmccl.compiler" not in sys.modules and "libshmccl" not in open("/proc/self/maps").read()
"""
    output = output_of(PYTHON, "-c", script, TORCH_SHMCCL_REDIRECT="mpi")
    assert 'TORCH_SHMCCL_REDIRECT is "mpi", but takes nccl, gloo' in output


def test_an_upgrade_of_torch_brings_a_new_adapter(monkeypatch: pytest.MonkeyPatch) -> None:
    paths = {compiler.adapter_path()}
    monkeypatch.setattr(torch.version, "git_version", "another build")
    paths.add(compiler.adapter_path())
    monkeypatch.setattr(torch, "__version__", "9.0.0")
    paths.add(compiler.adapter_path())
    assert len(paths) == 3


def test_a_change_to_any_source_brings_a_new_adapter(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Each source in the checkout is changed in a copy of the installed package, which must have it."""
    monkeypatch.setattr(compiler, "PACKAGE", shutil.copytree(compiler.PACKAGE, tmp_path / "package"))
    checkout = ROOT / "python/shmccl"
    sources = [path.relative_to(checkout) for path in (checkout / "adapter").rglob("*") if path.is_file()]
    paths = {compiler.adapter_path()}
    for source in sources:
        copy = compiler.PACKAGE / source
        copy.write_text(copy.read_text() + "\n")
        paths.add(compiler.adapter_path())
    assert len(paths) == 1 + len(sources) > 1


@pytest.mark.parametrize(
    ("command", "first_line", "is_too_old"),
    [
        ("no-such-compiler", r"apt install g\+\+", False),
        ("false", "false ended with status 1", False),
        ("c++ -nostdinc -Wfatal-errors", r"\.[ch](pp)?:\d+:\d+: (fatal )?error: ", False),
        ("""sh -c 'echo "g++: error: unrecognized command line option $0" >&2'""", "-std=c", True),
    ],
)
def test_a_failed_compile_begins_with_its_cause(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, command: str, first_line: str, is_too_old: bool
) -> None:
    monkeypatch.setenv("CXX", command)
    with pytest.raises(compiler.BuildError, match=f"^.*{first_line}") as failure:
        compiler.build_once(tmp_path / "adapter.so")
    assert ("a compiler for C++20" in str(failure.value)) == is_too_old
    assert not list(tmp_path.glob("*.so"))


def test_a_build_removes_what_a_killed_one_has_left(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("CXX", "false")
    (tmp_path / "adapter.1.partial").touch()
    (tmp_path / "other.1.partial").touch()
    with pytest.raises(compiler.BuildError):
        compiler.build_once(tmp_path / "adapter.so")
    assert [left.name for left in tmp_path.glob("*.partial")] == ["other.1.partial"]


def test_the_state_of_the_process_does_not_disturb_the_compiler(tmp_path: Path) -> None:
    """The stand-in warns in Latin-1."""
    stand_in = tmp_path / "compiler"
    stand_in.write_text("""#!/bin/sh
        while [ "$1" != -o ]; do shift; done
        printf '\\344' >&2; echo whole >"$2"
    """)
    stand_in.chmod(0o755)

    def build() -> None:
        os.umask(0o277)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        os.environ["CXX"] = "false"
        with pytest.raises(compiler.BuildError, match="cannot compile"):
            compiler.build_once(tmp_path / "cache/shmccl/adapter.so")
        os.environ["CXX"] = str(stand_in)
        compiler.build_once(tmp_path / "cache/shmccl/adapter.so")
        assert os.umask(0) == 0o277

    ranks.run(1, build)
    assert {path.stat().st_mode & 0o677 for path in (tmp_path / "cache").rglob("*")} == {0o600}


def test_missing_python_headers_get_the_fix(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(sysconfig, "get_path", lambda _: str(tmp_path))
    with pytest.raises(compiler.BuildError, match=r"apt install python3\.\d+-dev"):
        compiler.build_once(tmp_path / "adapter.so")


@pytest.mark.parametrize(
    ("name", "fix"), [("libhwloc", "apt install libhwloc15"), ("libcudart", "serves CUDA 12 and 13")]
)
def test_a_missing_library_gets_the_fix(tmp_path: Path, name: str, fix: str) -> None:
    """The library is a stand-in, which needs a release that nobody has."""
    compile_nothing = ["cc", "-shared", "-xc", "/dev/null", "-xnone", "-Wl,--no-as-needed"]
    output_of(*compile_nothing, f"-Wl,-soname,{name}.so.0", "-o", tmp_path / "needed.so")
    output_of(*compile_nothing, tmp_path / "needed.so", "-o", tmp_path / "library.so")
    with pytest.raises(compiler.BuildError, match=fix):
        compiler.load_library(tmp_path / "library.so")


def test_a_build_that_the_driver_cannot_run_warns_and_loads(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(compiler, "PREFIX", prefix.Prefix(compiler.PREFIX.folder, 13))
    monkeypatch.setattr(cuda, "major_of_torch", lambda: 12)
    monkeypatch.setattr(cuda, "major_of_driver", lambda: 12)
    with pytest.warns(UserWarning, match="built for CUDA 13, but PyTorch for CUDA 12.*serves CUDA 12 and 13"):
        assert compiler.load_adapter.__wrapped__().Backend
    monkeypatch.setattr(cuda, "major_of_driver", lambda: 13)
    assert compiler.PREFIX.why_gpus_would_fail() is None


def test_one_rank_compiles_and_another_takes_over_if_it_is_killed(tmp_path: Path) -> None:
    """The stand-in for the compiler kills its caller the first time."""
    stand_in = tmp_path / "compiler"
    stand_in.write_text(f"""#!/bin/sh
        echo run >>{tmp_path}/runs
        while [ "$1" != -o ]; do shift; done
        mkdir {tmp_path}/first && echo half >"$2" && kill -KILL $PPID && exit
        sleep 0.2; echo whole >"$2"
    """)
    stand_in.chmod(0o755)

    def build_in_a_child() -> None:
        os.environ["CXX"] = str(stand_in)
        if (child := os.fork()) == 0:
            compiler.build_once(tmp_path / "adapter.so")
            os._exit((tmp_path / "adapter.so").read_text() != "whole\n")
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (0, -signal.SIGKILL)

    ranks.run(4, build_in_a_child)
    assert (tmp_path / "runs").read_text() == "run\nrun\n"
