"""PyTorch's "nccl" backend on our NCCL library. ../test_exec.py runs these, on simulated GPUs."""

import contextlib
import os
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from ranks import announce, await_event, init, ranks, wait_until

CUDA = ("cuda",)
# Without these, PyTorch spends up to a minute on the flight recorder's dump before it aborts.
os.environ.update(TORCH_FR_BUFFER_SIZE="0", TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC="10")


def init_eagerly(store_name: str = "store") -> int:
    init(store_name=store_name, device_id=torch.device("cuda", torch.cuda.current_device()))
    return int(dist.get_rank())


def summed(value: float, group: object = None, dtype: torch.dtype = torch.float32) -> float:
    tensor = torch.full((3,), value).to(dtype)
    dist.all_reduce(tensor, group=group)
    return float(tensor.float()[0])


def init_and_settle() -> int:
    """Afterwards no rank has a call under way, which another's abort or death might fail."""
    rank = init_eagerly()
    assert summed(1) == dist.get_world_size()
    announce(f"settled {rank}")
    for other in range(dist.get_world_size()):
        await_event(f"settled {other}")
    return rank


@ranks(3, devices=CUDA)
def test_collectives_messages_and_float8() -> None:
    rank = dist.get_rank()
    assert summed(rank + 1, dtype=torch.float8_e4m3fn) == summed(rank + 1, dtype=torch.float8_e5m2) == 6
    mine, got = torch.arange(3.0) + 10 * rank, torch.zeros(3)
    dist.all_to_all_single(got, mine)
    assert got.tolist() == [rank, 10 + rank, 20 + rank]
    gathered = [torch.zeros(3) for _ in range(3)] if rank == 1 else None
    dist.gather(mine, gathered, dst=1)
    assert rank != 1 or torch.stack(gathered)[:, 0].tolist() == [0, 10, 20]
    exchange = [dist.P2POp(dist.isend, mine, (rank + 1) % 3), dist.P2POp(dist.irecv, got, (rank - 1) % 3)]
    for work in dist.batch_isend_irecv(exchange):
        work.wait()
    assert got[0] == 10 * ((rank - 1) % 3)
    if rank < 2:
        (dist.recv if rank else dist.send)(mine, 1 - rank)
        assert mine[0] == 0


@pytest.mark.parametrize("nonblocking", ["0", "1"])
@ranks(4, devices=CUDA, with_group=False)
def test_init_and_split(nonblocking: str) -> None:
    os.environ["TORCH_NCCL_USE_COMM_NONBLOCKING"] = nonblocking
    rank = init_eagerly()
    pair = dist.split_group(split_ranks=[[0, 2], [1, 3]])
    most = dist.new_group([0, 1, 2])
    assert summed(rank, pair) == (4 if rank % 2 else 2)
    assert rank == 3 or summed(rank, most) == 3
    assert summed(rank) == 6


@ranks(2, devices=CUDA, with_group=False)
def test_a_graph_replays() -> None:
    rank = init_eagerly()
    tensor, graph = torch.zeros(1000), torch.cuda.CUDAGraph()
    dist.all_reduce(tensor)
    with torch.cuda.graph(graph):
        dist.all_reduce(tensor)
    for step in range(3):
        tensor.fill_(rank + step)
        graph.replay()
        assert tensor[-1] == 1 + 2 * step


@ranks(2, devices=CUDA, with_group=False)
def test_a_blocking_wait_times_out_and_the_late_rank_learns_of_it() -> None:
    os.environ.update(TORCH_NCCL_BLOCKING_WAIT="1", TORCH_NCCL_ASYNC_ERROR_HANDLING="0")
    rank = init_and_settle()
    if rank == 0:
        with pytest.raises(RuntimeError, match=r"[Tt]imed? ?out"):
            dist.all_reduce(torch.ones(3), async_op=True).wait(timedelta(seconds=1))
        torch.cuda.synchronize()
        announce("timed out")
    else:
        await_event("timed out")
        with pytest.raises(RuntimeError, match=r"rank 0 .* of waiting for rank 1 in stream all_reduce"):
            summed(1)
    dist.distributed_c10d._abort_process_group()


@ranks(2, devices=CUDA, with_group=False)
def test_the_watchdog_aborts_a_call_that_times_out() -> None:
    """In this mode it cleans up, and leaves the process alive."""
    os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "2"
    rank = init_and_settle()
    if rank == 0:
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=1))
        dist.all_reduce(torch.ones(3))
        torch.cuda.synchronize()
        backend = dist.group.WORLD._get_backend(torch.device("cuda"))
        wait_until(lambda: backend.get_error().name == "TIMEOUT")
        announce("timed out")
    await_event("timed out")
    dist.distributed_c10d._abort_process_group()


@ranks(2, devices=CUDA, with_group=False)
def test_an_abort_ends_a_stuck_call_and_a_new_group_works() -> None:
    os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"
    rank = init_and_settle()
    if rank == 0:
        dist.all_reduce(torch.ones(3), async_op=True)
    else:
        await_event("aborted")
    dist.distributed_c10d._abort_process_group()
    torch.cuda.synchronize()
    announce("aborted")
    init_eagerly(store_name="second")
    assert summed(rank + 1) == 3


@ranks(3, devices=CUDA, with_group=False)
def test_the_survivors_of_a_death_abort_and_make_a_new_group() -> None:
    os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"
    rank = init_and_settle()
    if rank == 2:
        os._exit(0)
    backend = dist.group.WORLD._get_backend(torch.device("cuda"))
    with contextlib.suppress(RuntimeError):  # the other survivor's call may have failed the group already
        dist.all_reduce(torch.ones(3), async_op=True)
        wait_until(lambda: backend.get_error().name != "SUCCESS")
    dist.distributed_c10d._abort_process_group()
    os.environ["WORLD_SIZE"] = "2"
    init_eagerly(store_name="second")
    assert summed(rank + 1) == 3


@pytest.mark.skipif(not hasattr(dist, "shrink_group"), reason="this PyTorch cannot shrink a group")
@ranks(3, devices=CUDA, with_group=False)
def test_a_group_shrinks() -> None:
    rank = init_eagerly()
    assert summed(1) == 3
    if rank != 1:
        assert summed(rank, dist.shrink_group([1])) == 2
