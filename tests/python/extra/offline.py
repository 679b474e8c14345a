"""Runs frameworks where they can reach nothing, with their reports home switched off."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from commands import ROOT, output_of
from shmccl import compiler

SCRIPTS = ROOT / "tests/python/scripts"
# scripts/test-python installs bindings-requirements.txt here.
BINDINGS = Path(os.environ.get("BUILD_DIR", ROOT / "build")) / "python-bindings"
QUIET = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "MASTER_ADDR": "127.0.0.1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
}


def only_loopback() -> list[str]:
    """The beginning of a command that runs the rest in a network of its own, which reaches nothing."""
    prefix = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    trial = subprocess.run(["env", *prefix, "true"], capture_output=True, text=True, check=False)
    if trial.returncode != 0:
        pytest.skip(f"it runs only in a network namespace, which needs unshare and ip: {trial.stderr}")
    return prefix


def output_offline(*command: object, **variables: str) -> str:
    """It has an empty home, so that the user's settings for a framework do not apply."""
    with tempfile.TemporaryDirectory() as home:
        folders = {"HOME": home, "XDG_CACHE_HOME": str(compiler.adapter_path().parents[1])}
        return output_of(*only_loopback(), *command, **QUIET, **folders, **variables)
