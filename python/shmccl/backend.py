"""Creates the backend of one process group."""

import inspect
import signal
from datetime import timedelta
from types import ModuleType
from typing import Any

import torch.distributed as dist

from shmccl import compiler, plugin, rendezvous


def create(
    store: dist.Store, rank: int, size: int, timeout: timedelta, parents_timeout: timedelta | None
) -> object:
    """Collective among the group's ranks. `parents_timeout` is what set_timeout has given its parent."""
    adapter = compiler.load_adapter()
    plugin.closers.add(adapter.close_all)
    # A script with a handler of its own may mean to go on after Ctrl-C, and needs its group for that.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        adapter.forward_interrupts()

    # PyTorch passes it on as a float32, so 0.7 s arrives as 0.699999.
    timeout = timedelta(seconds=round(min(timeout, adapter.LONGEST_TIMEOUT).total_seconds(), 3))
    if timeout <= timedelta(0):
        raise ValueError(f"shmccl: the timeout is {timeout.total_seconds():g} s, but must be 1 ms or more")
    if parents_timeout is None or _was_timeout_given():
        return _connect(adapter, store, rank, size, timeout)
    backend = _connect(adapter, store, rank, size, max(timeout, parents_timeout))
    backend.inherit_timeout(parents_timeout)
    return backend


def changed_timeout_of_world() -> timedelta | None:
    """What set_timeout has given the default group, which is the parent of those that new_group makes."""
    world = dist.group.WORLD
    for device in world._device_types if world else []:
        backend = world._get_backend(device)
        backend = getattr(backend, "wrapped_pg", backend)
        if isinstance(backend, compiler.load_adapter().Backend):
            timeout: timedelta | None = backend.changed_timeout()
            return timeout
    return None


def _was_timeout_given() -> bool:
    """PyTorch puts its default in place of None. Only its identity tells it from a script's 30 minutes."""
    c10d = dist.distributed_c10d
    frame = inspect.currentframe()
    while frame and frame.f_globals is not vars(c10d):
        frame = frame.f_back
    timeout = frame.f_locals.get("timeout") if frame else None
    return timeout is None or all(
        timeout is not default for default in (c10d.default_pg_timeout, c10d.default_pg_nccl_timeout)
    )


def _connect(adapter: ModuleType, store: dist.Store, rank: int, size: int, timeout: timedelta) -> Any:
    placement = rendezvous.join(store, rank, size, timeout)
    node = placement.nodes[rank]
    node_count = max(placement.nodes) + 1
    job = f"torch-{placement.job}-{node}"
    if node_count == 1:
        return adapter.create_single_node(rank, size, timeout, job)

    all_ranks = dist.ProcessGroupGloo(
        dist.PrefixStore(f"{placement.job}/all_ranks", store), rank, size, timeout
    )
    leaders = None
    if placement.nodes.index(node) == rank:
        leaders_store = dist.PrefixStore(f"{placement.job}/leaders", store)
        leaders = dist.ProcessGroupGloo(leaders_store, node, node_count, timeout)
    return adapter.create_multi_node(rank, timeout, job, placement.nodes, all_ranks, leaders)
