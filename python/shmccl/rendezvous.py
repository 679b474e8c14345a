"""The ranks of a group agree, through PyTorch's store, on a new job name and on who shares a machine.

A store outlives its groups, so any key may hold what an earlier group or a crashed attempt left there. Rank 0
therefore announces a random name. Each rank registers under whichever name it sees, with a random token, and
accepts only an answer that is addressed to that token.
"""

import json
import os
import secrets
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

LONGEST_PAUSE_SECONDS = 0.05


@dataclass(frozen=True)
class Placement:
    job: str
    nodes: list[int]
    """Each rank's machine, numbered in the order of their first ranks."""


def join(store: dist.Store, rank: int, size: int, timeout: timedelta) -> Placement:
    return _join_as_root(store, size, timeout) if rank == 0 else _join_as_peer(store, rank, timeout)


def _node_identity() -> str:
    """The same for processes that can share memory, unless torchrun counts them as different nodes."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    machine = boot.read_text() if boot.exists() else socket.gethostname()
    return f"{machine} {os.stat('/dev/shm').st_dev} {os.geteuid()} {os.environ.get('GROUP_RANK')}"


def _polls(timeout: timedelta) -> Iterator[None]:
    """Yields at growing intervals until the timeout. Unlike store.wait, polling leaves Ctrl-C working."""
    start = time.monotonic()
    yield
    while (waited := time.monotonic() - start) < timeout.total_seconds():
        time.sleep(min(waited / 4, LONGEST_PAUSE_SECONDS))
        yield


def _timeout_error(ranks: list[int], timeout: timedelta) -> Exception:
    who = ", ".join(f"rank {rank}" for rank in ranks)
    error: Exception = dist.DistBackendError(
        f"shmccl: timed out after {timeout.total_seconds():g} s of waiting for {who} to set up the group"
    )
    return error


def _join_as_root(store: dist.Store, size: int, timeout: timedelta) -> Placement:
    job = secrets.token_hex(8)
    store.set("job", job)
    missing = list(range(1, size))
    for _ in _polls(timeout):
        missing = [rank for rank in missing if not store.check([f"{job}/{rank}"])]
        if not missing:
            break
    else:
        raise _timeout_error(missing, timeout)

    entries = [json.loads(store.get(f"{job}/{rank}")) for rank in range(1, size)]
    identities = [_node_identity()] + [entry["node"] for entry in entries]
    distinct = list(dict.fromkeys(identities))
    nodes = [distinct.index(identity) for identity in identities]
    for entry in entries:
        store.set(entry["token"], json.dumps({"job": job, "nodes": nodes}))
    return Placement(job, nodes)


def _join_as_peer(store: dist.Store, rank: int, timeout: timedelta) -> Placement:
    token = secrets.token_hex(8)
    registered_job = None
    for _ in _polls(timeout):
        # Read before the answer, which rank 0 writes before it could announce a later group.
        job = store.get("job").decode() if store.check(["job"]) else None
        if store.check([token]):
            return Placement(**json.loads(store.get(token)))
        if job != registered_job:
            store.set(f"{job}/{rank}", json.dumps({"token": token, "node": _node_identity()}))
            registered_job = job
    raise _timeout_error([0], timeout)
