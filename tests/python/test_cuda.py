"""What only CUDA tensors have: streams, the caching allocator, devices, and errors that come late.

While a stream is held, a test launches no kernel of PyTorch's, since loading one may wait for the GPU.
"""

import ctypes
import os
import re
import threading
from collections.abc import Callable
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from cudart import held
from ranks import (
    announce,
    await_event,
    folder,
    has_gpu,
    init,
    needs_split,
    presses_of_ctrl_c,
    ranks,
    wait_until,
)
from shmccl import plugin
from values import assert_same, everyones, exchange, mine, of_rank

pytestmark = [
    pytest.mark.skipif(not has_gpu(), reason="PyTorch sees no GPU; see test_simulated.py"),
    pytest.mark.usefixtures("never_gated"),
]
CUDA = ("cuda",)
COUNT = 3001


def attach() -> None:
    dist.all_reduce(torch.zeros(1))
    dist.barrier()


@ranks(2, devices=CUDA)
def test_a_call_follows_the_current_stream_and_a_wait_holds_up_only_another() -> None:
    values, tensor, result = mine(COUNT), torch.zeros(COUNT), torch.zeros(COUNT)
    producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()
    attach()
    with held(producer):
        with torch.cuda.stream(producer):
            work = dist.all_reduce(tensor.copy_(values), async_op=True)
            assert torch.cuda.current_stream() == producer
        with torch.cuda.stream(consumer):
            work.wait()
            result.copy_(tensor)
        torch.cuda.current_stream().synchronize()
        assert not work.is_completed() and not consumer.query()
        with pytest.raises(dist.DistBackendError, match="timed out after 20 ms"):
            work.wait(timedelta(milliseconds=20))
    consumer.synchronize()
    assert work.is_completed()
    assert_same(result, everyones(COUNT).sum(0))


@pytest.mark.parametrize("async_op", [False, True])
@ranks(2, devices=CUDA)
def test_only_a_blocking_call_holds_up_the_current_stream(async_op: bool) -> None:
    tensor = mine(COUNT)
    attach()
    if dist.get_rank() == 1:
        await_event("checked")
    dist.all_reduce(tensor, async_op=async_op)
    if dist.get_rank() == 0:
        threading.Event().wait(0.1)
        assert torch.cuda.current_stream().query() == async_op
        announce("checked")
    dist.barrier()
    assert_same(tensor, everyones(COUNT).sum(0))


@ranks(2, devices=CUDA)
def test_a_future_is_done_at_once_and_its_callback_follows_the_call() -> None:
    tensor, copy, result = mine(COUNT), torch.zeros(COUNT), torch.zeros(COUNT)
    producer = torch.cuda.Stream()
    attach()
    with held(producer):
        with torch.cuda.stream(producer):
            future = dist.all_reduce(tensor, async_op=True).get_future()
        copied = future.then(lambda done: copy.copy_(done.value()[0]))
        assert future.done() and copied.done()
        result.copy_(copied.wait())
        assert not torch.cuda.current_stream().query()
    assert_same(result, everyones(COUNT).sum(0))


@pytest.mark.parametrize("async_op", [False, True])
@ranks(2, devices=CUDA)
def test_a_freed_tensor_serves_again_only_when_that_is_safe(async_op: bool) -> None:
    values, garbage, whole = mine(COUNT), torch.full((COUNT,), -1.0), torch.zeros(2, COUNT)
    attach()
    with held(torch.cuda.current_stream()):
        shard = values.clone()
        address = shard.data_ptr()
        dist.all_gather_into_tensor(whole.view(-1), shard, async_op=async_op)
        del shard
        assert (garbage.clone().data_ptr() == address) != async_op
    dist.barrier()
    assert_same(whole, everyones(COUNT))


@ranks(2, devices=CUDA)
def test_a_graph_replays_a_call_with_new_data() -> None:
    tensor, graph = torch.zeros(COUNT), torch.cuda.CUDAGraph()
    attach()
    with torch.cuda.graph(graph):
        dist.all_reduce(tensor)
        dist.all_reduce(tensor)
    for scale in 1, 3:
        tensor.copy_(scale * mine(COUNT))
        graph.replay()
        assert_same(tensor, 2 * scale * everyones(COUNT).sum(0))


def foreign(count: int) -> torch.Tensor:
    """A tensor that the allocator does not own, so it asks for no capture's nodes: the simulator has none."""
    return torch.from_dlpack(torch.zeros(count))


@ranks(2, devices=CUDA)
def test_a_graph_replays_calls_that_overlap() -> None:
    rank, graph = dist.get_rank(), torch.cuda.CUDAGraph()
    values, by_work, by_future, received, copy = (foreign(COUNT) for _ in range(5))
    shards = [foreign(COUNT) for _ in range(2)]
    attach()
    with torch.cuda.graph(graph):
        works = [
            dist.all_reduce(by_work.copy_(values), async_op=True),
            dist.all_gather(shards, values, async_op=True),
            exchange(values, received),
        ]
        future = dist.all_reduce(by_future.copy_(values), async_op=True).get_future()
        future.then(lambda done: copy.copy_(done.value()[0])).wait()
        for work in works:
            work.wait()
    for scale in 1, 3:
        everyone = scale * everyones(COUNT)
        values.copy_(everyone[rank])
        graph.replay()
        dist.all_reduce(eager := values.clone())
        assert_same([by_work, copy, eager], 3 * [everyone.sum(0)])
        assert_same([*shards, received], [*everyone, everyone[1 - rank]])


@ranks(2, devices=CUDA)
def test_a_graph_reads_a_factor_on_the_gpu_at_each_replay() -> None:
    tensor, factor, graph = torch.zeros(COUNT), foreign(1), torch.cuda.CUDAGraph()
    attach()
    with torch.cuda.graph(graph):
        dist.all_reduce(tensor, dist._make_nccl_premul_sum(factor))
    for scale in 2, 5:
        tensor.copy_(mine(COUNT))
        factor.fill_(scale)
        graph.replay()
        assert_same(tensor, scale * everyones(COUNT).sum(0))


@ranks(2, devices=CUDA)
def test_the_future_of_a_call_without_outputs_holds_up_the_current_stream() -> None:
    shard, producer = mine(COUNT), torch.cuda.Stream()
    shards = [torch.zeros(COUNT) for _ in range(2)] if dist.get_rank() == 0 else None
    attach()
    with held(producer):
        with torch.cuda.stream(producer):
            work = dist.gather(shard, shards, 0, async_op=True)
        work.get_future().wait()
        threading.Event().wait(0.1)
        assert not torch.cuda.current_stream().query()


@ranks(1, devices=CUDA)
def test_a_barrier_that_names_a_device_waits_for_its_stream() -> None:
    stream, events = torch.cuda.current_stream(), list[str]()

    def run_barrier() -> None:
        dist.barrier(device_ids=[stream.device_index])
        events.append("met")

    run_barrier()
    with held(stream):
        (thread := threading.Thread(target=run_barrier)).start()
        thread.join(0.3)
        events.append("released")
    thread.join()
    assert events == ["met", "released", "met"]


@needs_split
@ranks(3, devices=CUDA, with_group=False)
def test_a_split_group_is_bound_to_the_device_of_its_parent() -> None:
    init(device_id=torch.empty(0).device)
    rank, tensor, group = dist.get_rank(), mine(5), dist.split_group(split_ranks=[[0, 1, 2]])
    if rank < 2:
        dist.recv(tensor, 0, group) if rank else dist.send(tensor, 1, group)
        assert_same(tensor, of_rank(0, 5))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="it needs two GPUs")
@ranks(2, devices=CUDA)
def test_a_rank_keeps_the_device_of_its_first_tensor() -> None:
    current, other = torch.cuda.current_device(), (dist.get_rank() + 1) % torch.cuda.device_count()
    tensor = mine(5).cpu().to(other)
    dist.all_reduce(tensor)
    assert torch.cuda.current_device() == current
    assert_same(tensor.cpu(), everyones(5).sum(0).cpu())
    with pytest.raises(ValueError, match=f"uses cuda:{other} .* is on cuda:{current}"):
        dist.all_reduce(mine(5))
    with pytest.raises(ValueError, match="one call has tensors on"):
        dist.all_gather_into_tensor(torch.zeros(10, device="cpu"), tensor)


@pytest.mark.parametrize("is_bound", [False, True])
@ranks(3, devices=CUDA, with_group=False)
def test_two_ranks_may_begin_without_the_third_only_given_a_device(is_bound: bool) -> None:
    init(device_id=torch.empty(0).device if is_bound else None)
    rank, tensor = dist.get_rank(), mine(5)
    if is_bound and rank < 2:
        dist.recv(tensor, 0) if rank else dist.send(tensor, 1)
        assert_same(tensor, of_rank(0, 5))
    elif rank == 0:
        with pytest.raises(dist.DistBackendError, match="Without device_id, all ranks"):
            dist.send(tensor, 1)


DEATH = r"rank 1 \(pid \d+\) died during stream all_reduce"


def call_a_dying_peer(tensor: torch.Tensor) -> dist.Work:
    attach()
    if dist.get_rank() == 1:
        await_event("queued")
        os._exit(0)
    work = dist.all_reduce(tensor, async_op=True)
    announce("queued")
    return work


@ranks(2, devices=CUDA, with_group=False)
def test_a_death_frees_a_stream_that_drains_and_raises_from_then_on() -> None:
    os.environ["SHMCCL_ON_FAILURE"] = "drain"
    init()
    work = call_a_dying_peer(tensor := mine(COUNT))
    torch.cuda.synchronize()
    assert work.is_completed() and not work.is_success()
    for call in work.wait, dist.barrier, lambda: dist.all_reduce(tensor):
        with pytest.raises(dist.DistBackendError, match=DEATH):
            call()


@ranks(2, devices=CUDA)
def test_by_default_a_death_holds_the_stream_until_a_watchful_script_has_destroyed_the_group() -> None:
    backend = dist.group.WORLD._get_backend(torch.device("cuda"))
    assert backend.get_error().name == "SUCCESS"
    work = call_a_dying_peer(tensor := mine(COUNT))
    wait_until(work.is_completed)
    assert not work.is_success() and backend.get_error().name == "REMOTE_ERROR"
    for call in work.wait, dist.barrier, lambda: dist.all_reduce(tensor):
        with pytest.raises(dist.DistBackendError, match=DEATH):
            call()
    threading.Event().wait(0.2)
    assert not torch.cuda.current_stream().query()
    dist.destroy_process_group()
    torch.cuda.synchronize()
    assert not work.is_success()


@pytest.mark.parametrize("mode", ["stop", "drain"])
@ranks(2, devices=CUDA, with_group=False)
def test_destroying_the_group_raises_a_failure_that_the_script_has_missed(mode: str) -> None:
    os.environ["SHMCCL_ON_FAILURE"] = mode
    init()
    call_a_dying_peer(mine(COUNT))
    with pytest.raises(dist.DistBackendError, match=DEATH):
        dist.destroy_process_group()


def expect_termination(script: Callable[[], None], reason: str, capfd: pytest.CaptureFixture[str]) -> None:
    """Rank 0 may end before the kernel has finished with rank 1, whose status is then unknown."""
    with pytest.raises(AssertionError, match=r"the ranks ended with \[1, (0|None)\][^\n]*\n$"):
        ranks(2, devices=CUDA)(script)()
    log = capfd.readouterr().err
    assert len(re.findall(DEATH, log)) == 1 and reason in log


@pytest.mark.cuda
def test_a_script_that_trains_on_is_ended_before_it_saves(capfd: pytest.CaptureFixture[str]) -> None:
    def count_calls() -> int:
        return int(dist.group.WORLD._get_sequence_number_for_group())

    def announce_call(calls_so_far: int) -> None:
        wait_until(lambda: count_calls() > calls_so_far)
        announce("last step")

    def train() -> None:
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
        for step in range(3):
            loss = model(mine(2, 4)).sum()
            if step == 2 and dist.get_rank() == 1:
                await_event("last step")
                os._exit(0)
            if step == 2:
                threading.Thread(target=announce_call, args=(count_calls(),)).start()
            loss.backward()
            optimizer.step()
        torch.save(model.state_dict(), folder() / "weights")
        os._exit(2)

    expect_termination(train, "neither aborted nor destroyed", capfd)


@pytest.mark.cuda
def test_a_script_that_just_exits_does_so_with_a_failure(capfd: pytest.CaptureFixture[str]) -> None:
    def leave() -> None:
        call_a_dying_peer(mine(COUNT))
        for close in plugin.closers:
            close()
        ctypes.CDLL(None).exit(0)

    expect_termination(leave, "exited without aborting or destroying", capfd)


@ranks(2, devices=CUDA)
def test_ctrl_c_ends_a_wait_for_the_gpu() -> None:
    tensor = mine(COUNT)
    attach()
    if dist.get_rank() == 1:
        await_event("interrupted")
        with pytest.raises(dist.DistBackendError, match=r"rank 0 \(pid \d+\) was interrupted in"):
            dist.barrier()
        return
    dist.all_reduce(tensor)
    with pytest.raises(KeyboardInterrupt), presses_of_ctrl_c():
        tensor.cpu()
    announce("interrupted")


@ranks(2, devices=CUDA, nodes="ab")
def test_between_machines_a_call_on_the_gpu_does_not_overtake_one_on_the_cpu() -> None:
    on_cpu, on_gpu = mine(5).cpu(), 10 * mine(5)
    attach()
    # A callback keeps rank 0's thread from its next job.
    if dist.get_rank() == 1:
        await_event("queued")
    future = dist.barrier(async_op=True).get_future()
    if dist.get_rank() == 0:
        future.add_done_callback(lambda _: threading.Event().wait(0.5))
        announce("queued")
    work = dist.all_reduce(on_cpu, async_op=True)
    if dist.get_rank() == 1:
        work.wait()
    future.wait()
    dist.all_reduce(on_gpu)
    work.wait()
    assert_same([on_cpu, on_gpu], [everyones(5).sum(0).cpu(), 10 * everyones(5).sum(0)])
