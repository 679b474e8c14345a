"""The `shmccl` on PATH. It becomes the C command of the chosen prefix, and undoes what Python has changed."""

import os
import signal
import sys
from pathlib import Path

from shmccl import prefix


def _environment_at_start() -> dict[bytes, bytes]:
    """Python sets LC_CTYPE where the locale is C. The kernel's copy of the environment is older than that."""
    entries = (entry.partition(b"=") for entry in Path("/proc/self/environ").read_bytes().split(b"\0"))
    return {name: value for name, equals, value in entries if name and equals}


def main() -> None:
    try:
        command = str(prefix.choose().folder / "bin/shmccl")
        # The C command asks this Python about PyTorch, and takes the variable out again.
        environment = _environment_at_start() | {b"_SHMCCL_PYTHON": os.fsencode(sys.executable)}
        # Python ignores these two, and every program of the job would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execve(command, [command, *sys.argv[1:]], environment)
    except (ImportError, OSError) as error:
        sys.exit(f"shmccl: cannot start the command: {error}")
