"""Creates the backend of one process group."""

import signal
from datetime import timedelta

import torch.distributed as dist

from shmccl import compiler, plugin, rendezvous


def create(store: dist.Store, rank: int, size: int, timeout: timedelta) -> object:
    """Collective among the group's ranks."""
    adapter = compiler.load_adapter()
    plugin.closers.add(adapter.close_all)
    # A script with a handler of its own may mean to go on after Ctrl-C, and needs its group for that.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        adapter.forward_interrupts()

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
