"""Overlap is shown by the order of events: a call that blocked would never let the peer begin."""

import gc
import os
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.multiprocessing.reductions import StorageWeakRef

from ranks import ANY_DEVICE, ANY_PLACEMENT, announce, await_event, ranks, wait_until
from values import assert_same, everyones, exchange, mine, of_rank, strided

LARGE = 1_000_003


@ranks(2)
def test_calls_return_before_the_peer_begins_and_end_unattended() -> None:
    tensors = [mine(LARGE), mine(5)]
    if dist.get_rank() == 1:
        await_event("queued")
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    future = works[1].get_future().then(lambda done: done.value()[0] + 1)
    if dist.get_rank() == 0:
        assert not works[0].is_completed() and not future.done()
        announce("queued")
    wait_until(future.done)
    assert works[0].is_completed()
    assert_same(tensors[0], everyones(LARGE).sum(0))
    assert_same(future.value(), everyones(5).sum(0) + 1)


@ranks(2, devices=ANY_DEVICE)
def test_blocking_and_asynchronous_calls_keep_their_order() -> None:
    tensor = torch.ones(1000, dtype=torch.int64)
    for step in range(40):
        dist.all_reduce(tensor, async_op=step < 39 and step % (3 + dist.get_rank()) != 0)
    assert_same(tensor, torch.full((1000,), 2**40))


@ranks(2, devices=ANY_DEVICE)
def test_a_callback_may_wait_for_another_collective() -> None:
    def again(done: torch.futures.Future) -> torch.Tensor:
        return dist.all_reduce(done.value()[0], async_op=True).get_future().wait()[0]

    future = (
        dist.all_reduce(mine(LARGE), async_op=True).get_future().then(again).then(lambda done: done.value())
    )
    assert_same(future.wait(), 2 * everyones(LARGE).sum(0))


@pytest.mark.parametrize("async_op", [False, True])
@ranks(2, nodes=ANY_PLACEMENT)
def test_the_calls_of_a_callback_come_before_later_ones(async_op: bool) -> None:
    """On rank 0 the later call is made before the callback runs, and on rank 1 after it."""
    first, later = mine(3), 10 * mine(3)
    if dist.get_rank() == 1:
        await_event("attached")
    future = dist.barrier(async_op=True).get_future()
    if dist.get_rank() == 1:
        future.wait()
    future = future.then(lambda _: time.sleep(0.1)).then(lambda _: dist.all_reduce(first))
    announce("attached")
    work = dist.all_reduce(later, async_op=async_op)
    future.wait()
    if work:
        work.wait()
    assert_same([first, later], [everyones(3).sum(0), 10 * everyones(3).sum(0)])


@ranks(1)
def test_a_work_and_its_future_end_together() -> None:
    for _ in range(3000):
        work = dist.all_reduce(torch.zeros(1), async_op=True)
        future = work.get_future()
        work.wait()
        assert future.done()
        work = dist.all_reduce(torch.zeros(1), async_op=True)
        work.get_future().then(lambda _, work=work: work.wait()).wait()
        assert work.is_completed()


@ranks(2, nodes=ANY_PLACEMENT)
def test_a_wait_with_a_timeout_leaves_the_call_running() -> None:
    tensor, message = mine(3), mine(4)
    if dist.get_rank() == 1:
        await_event("expired")
    works = [dist.all_reduce(tensor, async_op=True)]
    works.append(dist.isend(message, 0) if dist.get_rank() else dist.irecv(message, 1))
    if dist.get_rank() == 0:
        for work in works:
            with pytest.raises(dist.DistBackendError, match="timed out after 20 ms"):
                work.wait(timedelta(milliseconds=20))
        announce("expired")
    for work in works:
        work.wait(timedelta(minutes=2))
    assert_same([tensor, message], [everyones(3).sum(0), of_rank(1, 4)])


@ranks(2, nodes=ANY_PLACEMENT)
def test_messages_never_block_each_other_or_a_collective() -> None:
    peer = 1 - dist.get_rank()
    sends = [dist.isend(mine(LARGE) + tag, peer, tag=tag) for tag in range(3)]
    dist.barrier()
    for tag in reversed(range(3)):
        received = strided(torch.zeros(LARGE))
        assert dist.recv(received, peer, tag=tag) == peer
        assert_same(received, of_rank(peer, LARGE) + tag)
    for send in sends:
        send.wait()


@ranks(2, nodes=ANY_PLACEMENT)
def test_a_send_outlives_its_tensor_and_its_work() -> None:
    if dist.get_rank() == 0:
        dist.isend(mine(LARGE), 1)
        gc.collect()
        torch.full((LARGE,), -1.0)
        announce("dropped")
    else:
        await_event("dropped")
        received = torch.zeros(LARGE)
        dist.recv(received, 0)
        assert_same(received, of_rank(0, LARGE))
    dist.barrier()


@ranks(2)
def test_a_dropped_message_is_freed_behind_many_that_stay_open() -> None:
    if dist.get_rank() == 0:
        for _ in range(100):
            dist.irecv(mine(1), 1, tag=1)
        tensor = mine(3)
        storage = StorageWeakRef(tensor.untyped_storage())
        dist.isend(tensor, 1, tag=2)
        del tensor
        while not storage.expired():
            dist.send(mine(1), 1, tag=3)
    dist.barrier()


@ranks(2, nodes=ANY_PLACEMENT)
def test_a_message_that_has_ended_lets_go_of_its_tensor() -> None:
    tensor = mine(LARGE)
    storage = StorageWeakRef(tensor.untyped_storage())
    dist.recv(tensor, 0) if dist.get_rank() else dist.send(tensor, 1)
    del tensor
    if "GROUP_RANK" in os.environ:
        wait_until(storage.expired)  # its thread ends a moment after the wait
    assert storage.expired()


@ranks(2, nodes=ANY_PLACEMENT)
def test_the_future_of_a_receive_ends_by_itself() -> None:
    if dist.get_rank() == 0:
        future = dist.irecv(strided(torch.zeros(2, 3)), 1).get_future()
        announce("posted")
        wait_until(future.done)
        assert_same(future.value()[0], of_rank(1, 2, 3))
    else:
        await_event("posted")
        dist.send(mine(2, 3), 0)


@ranks(3, nodes=ANY_PLACEMENT)
def test_a_receive_from_any_rank_tells_the_sender() -> None:
    if dist.get_rank() > 0:
        dist.send(mine(LARGE), 0, tag=5)
        return
    received, senders = torch.zeros(LARGE), []
    for _ in range(2):
        senders.append(dist.recv(received, tag=5))
        assert_same(received, of_rank(senders[-1], LARGE))
    assert sorted(senders) == [1, 2]


@ranks(2, nodes=ANY_PLACEMENT)
def test_a_receive_from_any_rank_may_be_empty() -> None:
    for count in 0, 3:
        if dist.get_rank() == 1:
            dist.send(mine(count), 0)
        else:
            received = torch.zeros(count)
            assert dist.recv(received) == 1
            assert_same(received, of_rank(1, count))


@ranks(3, devices=ANY_DEVICE)
def test_a_batch_passes_tensors_both_ways_round_a_ring() -> None:
    neighbours = [(dist.get_rank() + step) % 3 for step in (1, 2)]
    received = [strided(torch.zeros(LARGE)) for _ in neighbours]
    sends = [dist.P2POp(dist.isend, mine(LARGE), peer) for peer in neighbours]
    receives = [dist.P2POp(dist.irecv, *pair) for pair in zip(received, neighbours, strict=True)]
    for work in dist.batch_isend_irecv(sends + receives):
        work.wait()
    assert_same(received, [of_rank(peer, LARGE) for peer in neighbours])


@ranks(2, nodes=ANY_PLACEMENT)
def test_a_call_with_an_output_that_is_not_dense_returns_before_the_peer_begins() -> None:
    column = strided(torch.zeros(2, 3))
    if dist.get_rank() == 1:
        await_event("queued")
    work = dist.all_to_all_single(column, mine(2, 3), async_op=True)
    announce("queued")
    assert_same(work.get_future().wait(), [everyones(2, 3)[:, dist.get_rank()]])


@ranks(2, devices=ANY_DEVICE, nodes=ANY_PLACEMENT)
def test_the_work_of_a_batch_has_a_future_and_a_result() -> None:
    tensors = [mine(5), mine(LARGE // 100)]
    with dist._coalescing_manager(device=tensors[0].device, async_ops=True) as manager:
        for root, tensor in enumerate(tensors):
            dist.broadcast(tensor, root, async_op=True)
    (work,) = manager.works
    expected = [of_rank(0, 5), of_rank(1, LARGE // 100)]
    assert_same(work.get_future().wait(), expected)
    assert_same(work.result(), expected)
    assert work.is_success()


@ranks(2, nodes=ANY_PLACEMENT)
def test_the_future_of_a_batch_of_messages_ends_by_itself() -> None:
    if dist.get_rank() == 1:
        await_event("posted")
    future = exchange(mine(3), torch.zeros(3)).get_future()
    assert dist.get_rank() == 1 or not future.done()
    announce("posted")
    wait_until(future.done)
    assert_same(future.value(), [mine(3), of_rank(1 - dist.get_rank(), 3)])


@ranks(2, nodes=ANY_PLACEMENT)
def test_a_refused_batch_does_not_swallow_later_calls() -> None:
    with pytest.raises((ValueError, dist.DistBackendError), match="peer"):
        dist.batch_isend_irecv([dist.P2POp(dist.isend, mine(3), group_peer=2)])
    dist.all_reduce(tensor := mine(3))
    assert_same(tensor, everyones(3).sum(0))


@ranks(3, nodes=ANY_PLACEMENT)
def test_calls_that_use_their_own_results_work_inside_a_batch() -> None:
    column, objects = strided(mine(3)), [dist.get_rank()]
    with dist._coalescing_manager(device=column.device):
        dist.reduce(column, dist.get_world_size() - 1, dist.ReduceOp.AVG)
        dist.broadcast(column, dist.get_world_size() - 1)
        dist.broadcast_object_list(objects, 1)
        dist.barrier(dist.new_group())
    assert_same(column, everyones(3).sum(0) / 3)
    assert objects == [1]


@ranks(2)
def test_a_batch_leaves_out_the_calls_of_other_threads() -> None:
    with dist._coalescing_manager(device=torch.device("cpu"), async_ops=True) as manager:
        thread = threading.Thread(target=dist.irecv, args=(torch.zeros(1), 1 - dist.get_rank()))
        thread.start()
        thread.join()
    assert manager.works[0].is_completed()
    dist.barrier()


@ranks(2)
def test_the_profiler_sees_the_calls() -> None:
    with torch.autograd.profiler.profile() as profile:
        dist.all_reduce(mine(3))
        dist.broadcast(mine(3), 0, async_op=True).wait()
    assert {"shmccl:all_reduce", "shmccl:broadcast"} <= {event.name for event in profile.function_events}
