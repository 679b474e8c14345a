"""Runs programs as a user would, from outside the checkout."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples/pytorch"
PYTHON = sys.executable
SHMCCL = Path(PYTHON).with_name("shmccl")
DEADLINE_SECONDS = 900


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def torchrun(ranks: int, port: int = 0, nodes: int = 1, node: int = 0) -> list[str]:
    return [
        *[PYTHON, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"],
        *[f"--nnodes={nodes}", f"--node-rank={node}", "--local-addr=127.0.0.1"],
        *["--master-addr=127.0.0.1", f"--master-port={port or free_port()}"],
    ]


@contextlib.contextmanager
def started(*command: object, **variables: str) -> Iterator["subprocess.Popen[str]"]:
    """Its stderr is merged into its stdout. Its process group does not outlive the block."""
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            [str(word) for word in command],
            cwd=folder,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as process,
    ):
        try:
            yield process
        finally:
            # A launcher passes this signal on to ranks that have sessions of their own.
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(30)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def finish(process: "subprocess.Popen[str]", should_fail: bool = False) -> str:
    output, _ = process.communicate(timeout=DEADLINE_SECONDS)
    if (process.returncode != 0) != should_fail:
        raise AssertionError(f"{process.args!r} ended with {process.returncode}:\n{output}")
    return output


def output_of(*command: object, **variables: str) -> str:
    with started(*command, **variables) as process:
        return finish(process)


def failure_of(*command: object, **variables: str) -> str:
    with started(*command, **variables) as process:
        return finish(process, should_fail=True)
