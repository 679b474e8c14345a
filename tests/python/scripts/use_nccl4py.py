"""Calls NCCL through NVIDIA's nccl4py, under torchrun. Its structures are compiled from NVIDIA's header.

It uses nccl.bindings, since nccl.core finds its device through CUDA's driver, which is not simulated.
"""

import pytest
import torch
import torch.distributed as dist
from nccl.bindings import nccl

COUNT = 1000
FLOAT, SUM = nccl.DataType.Float32, nccl.RedOp.Sum
SUSPEND_MEMORY = SYMMETRIC = 1

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
# The devices are in reverse, so that a rank cannot pass for a device.
device = size - 1 - rank
torch.cuda.set_device(device)
stream = torch.cuda.current_stream().cuda_stream
identifiers = [bytes(nccl.get_unique_id())]
dist.broadcast_object_list(identifiers)
comm = nccl.comm_init_rank_scalable(size, rank, 1, bytearray(identifiers[0]), 0)

torch.manual_seed(rank)
expected = torch.randint(1000, (COUNT,)).float()
source = expected.cuda()
dist.all_reduce(expected)


def all_reduce(config: nccl.CollConfig | None = None) -> None:
    total = torch.zeros_like(source)
    arguments = source.data_ptr(), total.data_ptr(), COUNT, FLOAT, SUM, comm, stream
    if config is None:
        nccl.all_reduce(*arguments)
    else:
        nccl.all_reduce_config(*arguments, config.ptr)
    assert torch.equal(total.cpu(), expected)


def check_config() -> None:
    config = nccl.CollConfig()
    config.max_ctas, config.user_profiler_tag = 2, 77
    all_reduce(config)
    config.alg_selection = "tree"
    with pytest.raises(nccl.NCCLError):
        all_reduce(config)
    assert 'demands "tree"' in nccl.get_last_error(comm)
    config.force_alg_selection = 0
    all_reduce(config)

    # The event is the later of the two only if the call records it again.
    before, launched = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    launched.record()
    before.record()
    config.launch_completion_event_handle = launched.cuda_event
    all_reduce(config)
    assert before.elapsed_time(launched) > 0


def check_properties() -> None:
    properties = nccl.comm_query_properties(comm)
    assert (properties.rank, properties.n_ranks, properties.cuda_dev) == (rank, size, device)
    assert not (properties.device_api_support or properties.multimem_support or properties.host_rma_support)
    assert (properties.gin_type, properties.railed_gin_type, properties.n_lsa_teams) == (0, 0, size)
    hashes = [None] * size
    dist.all_gather_object(hashes, properties.comm_hash)
    assert properties.comm_hash != 0 and hashes == [properties.comm_hash] * size
    world = nccl.team_world(comm)
    assert (world.n_ranks, world.rank, world.stride) == (size, rank, 1)


def check_memory() -> None:
    def read(name: str) -> int:
        return int(nccl.comm_mem_stats(comm, nccl.CommMemStat[f"GpuMem{name}"]))

    assert read("Total") == read("Persist") > 0 == read("Suspend") == read("Suspended")
    nccl.comm_suspend(comm, SUSPEND_MEMORY)
    assert read("Suspended") == 1
    nccl.comm_resume(comm)
    assert read("Suspended") == 0

    memory = nccl.mem_alloc(4096)
    window = nccl.comm_window_register(comm, memory, 4096, SYMMETRIC)
    assert not window
    nccl.comm_window_deregister(comm, window)
    nccl.mem_free(memory)


all_reduce()
check_config()
check_properties()
check_memory()
all_reduce()
nccl.comm_finalize(comm)
nccl.comm_destroy(comm)
dist.destroy_process_group()
print(f"rank {rank} agrees with Gloo")
