"""Uses vLLM's PyNcclCommunicator as its workers do, under torchrun, and compares each result with Gloo's."""

import threading

import torch
import torch.distributed as dist
from vllm.distributed.device_communicators.pynccl import PyNcclCommunicator
from vllm.utils.torch_utils import current_stream

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
torch.manual_seed(rank)
torch.cuda.set_device(rank)
communicator = PyNcclCommunicator(dist.group.WORLD, rank)
# Where vLLM cannot load the library, it goes on without a word.
assert not communicator.disabled


def draw(count: int, dtype: torch.dtype = torch.bfloat16) -> tuple[torch.Tensor, torch.Tensor]:
    """Gives this rank's values on its GPU, and a row for each rank's on the host. Sums of them are exact."""
    mine = torch.randint(16, (count,))
    rows = [torch.empty_like(mine) for _ in range(size)]
    dist.all_gather(rows, mine)
    return mine.to(dtype).cuda(), torch.stack(rows).float()


def check(name: str, result: torch.Tensor, expected: torch.Tensor) -> None:
    assert torch.equal(result.cpu().float(), expected), name


def check_collectives() -> None:
    for count in 1, 4096, 300_000:
        mine, rows = draw(count)
        check("all_reduce", communicator.all_reduce(mine), rows.sum(0))
    for dtype in torch.float16, torch.float8_e4m3fn:
        mine, rows = draw(1000, dtype)
        gathered = mine.new_empty(size, 1000)
        communicator.all_gather(gathered, mine)
        check("all_gather", gathered, rows)
    mine, rows = draw(size * 1000)
    part = mine.new_empty(1000)
    communicator.reduce_scatter(part, mine)
    check("reduce_scatter", part, rows.sum(0).chunk(size)[rank])
    communicator.broadcast(mine, size - 1)
    check("broadcast", mine, rows[-1])


def check_uneven_collectives() -> None:
    """vLLM makes these of a group of broadcasts and a group of reductions."""
    counts = [100 * (peer + 1) for peer in range(size)]
    mine, rows = draw(sum(counts))
    part, whole = mine.new_empty(counts[rank]), torch.empty_like(mine)
    communicator.reduce_scatterv(part, mine, counts)
    communicator.all_gatherv(whole, part, counts)
    check("reduce_scatterv and all_gatherv", whole, rows.sum(0))


def check_messages() -> None:
    mine, rows = draw(5000)
    received = torch.empty_like(mine)
    communicator.group_start()
    communicator.send(mine, (rank + 1) % size)
    communicator.recv(received, (rank - 1) % size)
    communicator.group_end()
    check("send and recv", received, rows[rank - 1])


def check_graph_across_sleep() -> None:
    source, _ = draw(4096)
    total, gathered = torch.empty_like(source), source.new_empty(size, 4096)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=current_stream()):
        communicator.all_reduce(source, total)
        communicator.all_gather(gathered, total)
    for sleeps in False, False, True:
        if sleeps:
            communicator.suspend()
            communicator.resume()
        mine, rows = draw(4096)
        source.copy_(mine)
        graph.replay()
        check("replay", gathered, rows.sum(0).expand(size, -1))
        check("all_reduce between replays", communicator.all_reduce(mine), rows.sum(0))
    # vLLM ends a communicator while its graphs still exist, and waits only five seconds for that.
    threads = threading.active_count()
    communicator.destroy()
    assert threading.active_count() == threads


check_collectives()
check_uneven_collectives()
check_messages()
check_graph_across_sleep()
dist.destroy_process_group()
print(f"rank {rank} agrees with Gloo")
