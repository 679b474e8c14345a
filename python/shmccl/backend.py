"""Makes the backend of one process group."""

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
        adapter.relay_interrupts()

    meeting = rendezvous.meet(store, rank, size, timeout)
    node = meeting.nodes[rank]
    node_count = max(meeting.nodes) + 1
    job = f"torch-{meeting.job}-{node}"
    if node_count == 1:
        return adapter.on_one_node(rank, size, timeout, job)

    whole = dist.ProcessGroupGloo(dist.PrefixStore(f"{meeting.job}/whole", store), rank, size, timeout)
    leaders = None
    if meeting.nodes.index(node) == rank:
        leaders_store = dist.PrefixStore(f"{meeting.job}/leaders", store)
        leaders = dist.ProcessGroupGloo(leaders_store, node, node_count, timeout)
    return adapter.across_nodes(rank, timeout, job, meeting.nodes, whole, leaders)
