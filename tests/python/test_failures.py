"""What a script sees when a peer disagrees, stalls or dies, and when its user presses Ctrl-C."""

import contextlib
import functools
import os
import signal
import threading
import time
import unittest.mock
from collections.abc import Callable
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from ranks import (
    ANY_PLACEMENT,
    announce,
    await_event,
    folder,
    init,
    needs_set_timeout,
    needs_split,
    presses_of_ctrl_c,
    ranks,
    wait_until,
)
from shmccl import plugin
from values import assert_same, everyones, exchange, mine, of_rank

SHORT = timedelta(milliseconds=300)


def ddp_step() -> Callable[[], object]:
    model = DistributedDataParallel(torch.nn.Linear(4, 4))
    return lambda: model(mine(2, 4)).sum().backward()


# All ranks call an entry, which returns a function that waits for rank 1.
WAITS: dict[str, Callable[[], Callable[[], object]]] = {
    "blocking": lambda: lambda: dist.all_reduce(mine(3)),
    "work": lambda: lambda: dist.all_reduce(mine(3), async_op=True).wait(),
    "recv": lambda: lambda: dist.recv(mine(3), 1),
    "recv_any": lambda: lambda: dist.recv(mine(3)),
    "batch": lambda: lambda: exchange(mine(3), mine(3)).wait(),
    "gather": lambda: lambda: dist.all_gather_into_tensor(mine(6), mine(3)),
    "backward": ddp_step,
}
each_wait = pytest.mark.parametrize("name", WAITS)


@ranks(2)
def test_a_mismatch_shows_both_calls_and_stays() -> None:
    for _ in range(2):
        with pytest.raises(dist.DistBackendError, match=r"(?s)(?=.*3 x float32)(?=.*4 x float32)"):
            dist.all_reduce(mine(3 + dist.get_rank()))


@each_wait
@ranks(2)
def test_a_dead_peer_is_named(name: str) -> None:
    wait = WAITS[name]()
    if dist.get_rank() == 1:
        await_event("ready")
        os._exit(0)
    announce("ready")
    with pytest.raises(dist.DistBackendError, match=r"rank 1 \(pid \d+\) died during"):
        wait()


@ranks(2)
def test_destroying_the_group_raises_the_failure_of_a_call_that_nobody_waited_for() -> None:
    dist.all_reduce(mine(3 + dist.get_rank()), async_op=True)
    with pytest.raises(dist.DistBackendError, match="the ranks disagree"):
        dist.destroy_process_group()


@ranks(2)
def test_a_failed_future_has_the_whole_message() -> None:
    future = dist.all_reduce(mine(3 + dist.get_rank()), async_op=True).get_future()
    with pytest.raises(dist.DistBackendError, match="the ranks disagree"):
        future.wait()


@ranks(2, nodes=ANY_PLACEMENT)
def test_a_failed_batch_says_so_and_so_do_later_calls() -> None:
    dist.barrier()
    if dist.get_rank() == 1:
        await_event("posted")
        os._exit(0)
    work = exchange(mine(3), mine(3))
    announce("posted")
    wait_until(work.is_completed)
    assert not work.is_success()
    later_calls = lambda: exchange(mine(3), mine(3)).wait(), lambda: dist.all_reduce(mine(3))
    for call in work.get_future().wait, work.wait, *later_calls:
        with pytest.raises(dist.DistBackendError, match=r"died|Gloo failed|abort"):
            call()


@each_wait
@ranks(2, nodes="ab")
def test_ctrl_c_interrupts_a_wait_for_another_machine(name: str) -> None:
    wait = WAITS[name]()
    if dist.get_rank() == 0:
        with pytest.raises(KeyboardInterrupt), presses_of_ctrl_c():
            wait()
        announce("interrupted")
    await_event("interrupted")


@ranks(2, nodes=ANY_PLACEMENT)
def test_ctrl_c_interrupts_a_wait_with_a_timeout_and_the_message_goes_on() -> None:
    if dist.get_rank() == 1:
        await_event("interrupted")
        dist.send(mine(3), 0)
        return
    work = dist.irecv(received := torch.zeros(3), 1)
    with pytest.raises(KeyboardInterrupt), presses_of_ctrl_c():
        work.wait(timedelta(hours=1))
    announce("interrupted")
    work.wait()
    assert_same(received, of_rank(1, 3))


@pytest.mark.parametrize("interfaces", ["lo", "lo,lo"])
@pytest.mark.parametrize("name", ["blocking", "recv", "gather"])
@ranks(2, nodes="ab", with_group=False)
def test_an_abort_reaches_another_machine(name: str, interfaces: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = interfaces
    init(timeout=timedelta(hours=1))
    dist.barrier()
    if dist.get_rank() == 1:
        await_event("ready")
        dist.group.WORLD.abort()
        await_event("raised")
    else:
        announce("ready")
        with pytest.raises(dist.DistBackendError, match="Gloo failed between machines"):
            WAITS[name]()()
        announce("raised")


@ranks(3, nodes="aab", with_group=False)
def test_a_mismatch_on_one_machine_reaches_the_other() -> None:
    init(timeout=timedelta(hours=1))
    words = "Gloo failed" if dist.get_rank() == 2 else "the ranks disagree"
    with pytest.raises(dist.DistBackendError, match=words):
        dist.all_reduce(mine(3 + dist.get_rank() % 2))
    announce(f"raised {dist.get_rank()}")
    await_event("raised 2")


def gather_zeros(*counts: int) -> None:
    dist.all_gather([torch.zeros(count) for count in counts], torch.zeros(counts[dist.get_rank()]))


def roots_list() -> list[torch.Tensor] | None:
    return list(mine(3, 3)) if dist.get_rank() == 0 else None


# An entry is called with 1 on the last rank and 0 on the others. Its key has the error's words for each.
MISMATCHES: dict[str, Callable[[int], object]] = {
    "3 x float32, sum/4 x float32": lambda odd: dist.all_reduce(mine(3 + odd)),
    "int32/float32": lambda odd: dist.all_reduce(mine(3).int() if odd else mine(3)),
    "max/sum": lambda odd: dist.all_reduce(mine(3), dist.ReduceOp.MAX if odd else dist.ReduceOp.SUM),
    "root 1/root 0": lambda odd: dist.broadcast(mine(3), odd),
    "barrier/reduction": lambda odd: dist.barrier() if odd else dist.all_reduce(mine(3)),
    "all_gather/reduction": lambda odd: gather_zeros(3, 3, 3) if odd else dist.all_reduce(mine(3)),
    "16 bytes/12 bytes": lambda odd: gather_zeros(1, 2, 3 + odd),
    "gather (4 x/gather (3 x": lambda odd: dist.gather(mine(3 + odd), roots_list()),
    "scatter (4 x/scatter (3 x": lambda odd: dist.scatter(mine(3 + odd), roots_list()),
    "8 bytes/4 bytes": lambda odd: dist.all_to_all_single(mine(3), mine(3 + odd), None, [1 + odd, 1, 1]),
}


@pytest.mark.parametrize("words", MISMATCHES)
@ranks(3, nodes="aab", with_group=False)
def test_a_mismatch_between_machines_fails_every_rank_and_one_shows_both_calls(words: str) -> None:
    init(timeout=timedelta(hours=1))
    with pytest.raises(dist.DistBackendError, match=r"disagree|abort|Gloo failed") as caught:
        MISMATCHES[words](dist.get_rank() // 2)
    if all(word in str(caught.value) for word in ["the ranks disagree", "rank 2", *words.split("/")]):
        announce("explained")
    announce(f"raised {dist.get_rank()}")
    for peer in range(3):
        await_event(f"raised {peer}")
    assert (folder() / "explained").exists(), caught.value


@ranks(2, nodes="ab", with_group=False)
def test_an_abort_ends_this_ranks_waits_for_another_machine() -> None:
    init(timeout=timedelta(hours=1))
    if dist.get_rank() == 0:
        works = [dist.all_reduce(mine(3), async_op=True), dist.irecv(mine(3), 1), dist.irecv(mine(3))]
        dist.distributed_c10d._abort_process_group()
        for work in works:
            with pytest.raises(dist.DistBackendError, match=r"abort|destroyed"):
                work.wait()
        announce("ended")
    await_event("ended")


@ranks(2, nodes="ab", with_group=False)
def test_a_monitored_barrier_keeps_its_timeout_between_machines() -> None:
    init(timeout=timedelta(hours=1))
    announce(f"connected {dist.get_rank()}")
    await_event("connected 1")  # or the failure would end its set-up
    expect_timeout(lambda: dist.group.WORLD.monitored_barrier(SHORT), "Gloo timed out after 300 ms")


@each_wait
@ranks(2)
def test_ctrl_c_interrupts_a_wait_and_the_peer_learns_of_it(name: str) -> None:
    wait = WAITS[name]()
    if dist.get_rank() == 1:
        await_event("interrupted")
        with pytest.raises(dist.DistBackendError, match=r"rank 0 \(pid \d+\) was interrupted in"):
            dist.barrier()
        return
    with pytest.raises(KeyboardInterrupt), presses_of_ctrl_c():
        wait()
    announce("interrupted")


@ranks(2, with_group=False)
def test_a_script_that_handles_ctrl_c_keeps_its_group() -> None:
    signal.signal(signal.SIGINT, lambda *_: announce("handled"))
    init()
    if dist.get_rank() == 1:
        await_event("handled")
        time.sleep(0.3)
    tensor = mine(3)
    work = dist.all_reduce(tensor, async_op=True)
    if dist.get_rank() == 0:
        time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGINT)
    work.wait()
    assert_same(tensor, everyones(3).sum(0))


def expect_timeout(wait: Callable[[], object], words: str) -> None:
    if dist.get_rank() == 0:
        with pytest.raises(dist.DistBackendError, match=words):
            wait()
        announce("timed out")
    await_event("timed out")


def hasty_group() -> tuple[dist.ProcessGroup, int]:
    """A group and its timeout in seconds, which is as short as the load on the machine lets its set-up be."""
    seconds, has_failed = 1, torch.zeros(1)
    while True:
        has_failed[0] = 1
        with contextlib.suppress(RuntimeError):
            group = dist.new_group(timeout=timedelta(seconds=seconds))
            has_failed[0] = 0
        dist.all_reduce(has_failed)
        if not has_failed:
            return group, seconds
        seconds *= 2


@ranks(2)
def test_a_group_has_its_own_timeout() -> None:
    group, seconds = hasty_group()
    words = rf"timed out after {seconds} s.*rank 1 \(pid \d+\) has not made"
    expect_timeout(lambda: dist.barrier(group), words)
    dist.barrier()


@ranks(2)
def test_a_group_that_a_rank_never_joins_times_out() -> None:
    expect_timeout(lambda: dist.new_group(timeout=SHORT), "0.3 s of waiting for rank 1 to set up")


@needs_set_timeout
@pytest.mark.parametrize(("nodes", "words"), [("aa", "timed out after 0.3 s"), ("ab", "Gloo .*300 ?ms")])
def test_the_timeout_can_be_changed(nodes: str, words: str) -> None:
    @ranks(2, nodes=nodes)
    def check() -> None:
        dist.barrier()
        if dist.get_rank() == 0:
            dist.set_timeout(SHORT)
        expect_timeout(lambda: dist.all_reduce(mine(3)), words)

    check()


@needs_set_timeout
@needs_split
@pytest.mark.parametrize("how", ["new_group", "split_group"])
@ranks(2, with_group=False)
def test_a_subgroup_inherits_a_changed_timeout_unless_it_is_given_one(how: str) -> None:
    init(device_id=torch.device("cpu", 0))
    make = dist.new_group if how == "new_group" else functools.partial(dist.split_group, None, [[0, 1]])
    dist.set_timeout(SHORT)
    patient, heir = make(timeout=timedelta(minutes=30)), make()
    expect_timeout(lambda: dist.barrier(heir), "timed out after 0.3 s")
    time.sleep(dist.get_rank())
    dist.barrier(patient)


@needs_set_timeout
@ranks(2, nodes="ab")
def test_a_subgroup_that_spans_machines_inherits_it_too() -> None:
    dist.set_timeout(timedelta(minutes=7))
    assert dist.new_group()._get_backend(torch.device("cpu")).changed_timeout() == timedelta(minutes=7)


@needs_set_timeout
@ranks(2, nodes="ab")
def test_a_changed_timeout_reaches_an_open_message_between_machines() -> None:
    work = dist.irecv(mine(3), 1 - dist.get_rank())
    dist.set_timeout(SHORT)
    expect_timeout(work.wait, "after 300 ms")


@pytest.mark.parametrize("ages", [timedelta(days=200_000), timedelta(days=365_000), timedelta.max], ids=str)
@ranks(2, nodes=ANY_PLACEMENT, with_group=False)
def test_a_timeout_may_last_for_ages(ages: timedelta) -> None:
    init()
    group, peer = dist.new_group(timeout=min(ages, timedelta(days=10**8))), 1 - dist.get_rank()
    calls: list[Callable[[], object]] = [
        lambda: dist.all_reduce(mine(3), group=group),
        lambda: dist.all_reduce(mine(3), async_op=True).wait(ages),
        lambda: (dist.isend if peer == 0 else dist.irecv)(mine(3), peer).wait(ages),
        lambda: exchange(mine(3), mine(3)).wait(ages),
        lambda: dist.group.WORLD.monitored_barrier(ages),
    ]
    if hasattr(dist, "set_timeout"):
        calls += [lambda: dist.set_timeout(ages), dist.barrier]
    for call in calls:
        time.sleep(0.1 * dist.get_rank())
        call()


@ranks(1)
def test_a_timeout_of_zero_is_refused_by_its_name() -> None:
    with pytest.raises(ValueError, match="the timeout is 0 s"):
        dist.new_group(timeout=timedelta(0))


@pytest.mark.parametrize("has_failed", [False, True])
@ranks(2, nodes=ANY_PLACEMENT)
def test_a_destroyed_group_still_says_whether_it_failed(has_failed: bool) -> None:
    backend = dist.group.WORLD._get_backend(torch.device("cpu"))
    with pytest.raises(dist.DistBackendError) if has_failed else contextlib.nullcontext():
        dist.all_reduce(mine(3 + has_failed * dist.get_rank()))
    error = backend.get_error().name
    assert (error != "SUCCESS") == has_failed
    dist.destroy_process_group()
    assert backend.get_error().name == error


@needs_set_timeout
@ranks(2, nodes=ANY_PLACEMENT)
def test_a_barrier_may_have_a_longer_timeout_than_its_group() -> None:
    dist.set_timeout(SHORT)
    time.sleep(dist.get_rank())
    dist.group.WORLD.monitored_barrier(timedelta(minutes=2))


@needs_set_timeout
@ranks(2, nodes="ab")
def test_the_variable_lengthens_the_timeout_between_machines() -> None:
    os.environ["SHMCCL_TIMEOUT"] = "2min"
    dist.barrier()
    group, seconds = hasty_group()
    time.sleep((seconds + 1) * dist.get_rank())
    dist.all_reduce(tensor := mine(3), group=group)
    assert_same(tensor, everyones(3).sum(0))


@ranks(3)
def test_a_monitored_barrier_names_all_who_are_missing() -> None:
    dist.group.WORLD.monitored_barrier(timedelta(minutes=2))
    expect_timeout(lambda: dist.group.WORLD.monitored_barrier(SHORT), "after 0.3 s.*rank 1 .*rank 2 ")


@ranks(2)
def test_an_abort_ends_the_waits_of_all() -> None:
    if dist.get_rank() == 0:
        await_event("waiting")
        dist.distributed_c10d._abort_process_group()
    else:
        work = dist.barrier(async_op=True)
        announce("waiting")
        with pytest.raises(dist.DistBackendError, match=r"rank 0 .*abort"):
            work.wait()


@ranks(2)
def test_a_callback_may_drop_the_last_reference_to_its_group() -> None:
    def drop(_: object) -> None:
        await_event("forgotten")
        groups.clear()

    groups = [dist.new_group()]
    dist.barrier()
    if dist.get_rank() == 0:
        works = [dist.barrier(groups[0], async_op=True) for _ in range(2)]
        works[0].get_future().add_done_callback(drop)
        dist.distributed_c10d._abort_process_group(groups[0])
        announce("forgotten")
        with pytest.raises(dist.DistBackendError, match="abort"):
            works[1].wait()
    dist.barrier()


@ranks(2, nodes=ANY_PLACEMENT)
def test_a_callback_may_destroy_its_group_inside_a_blocking_call() -> None:
    """A callback keeps the group's thread busy, so after ten seconds the blocking call runs the job ahead."""

    def keep_busy(_: object) -> None:
        announce("busy")
        await_event("destroyed")

    def destroy(_: object) -> None:
        dist.destroy_process_group(group)
        announce(f"destroyed on {threading.current_thread().name}")
        announce("destroyed")

    group, tensor = dist.new_group(), mine(3)
    if dist.get_rank() == 1:
        await_event("queued")
    works = [dist.barrier(group, async_op=True) for _ in range(2)]
    if dist.get_rank() == 0:
        works[0].get_future().add_done_callback(keep_busy)
        works[1].get_future().add_done_callback(destroy)
        announce("queued")
        await_event("busy")
    dist.all_reduce(tensor, group=group)
    assert_same(tensor, everyones(3).sum(0))
    await_event("destroyed on MainThread")


@ranks(2)
def test_a_call_from_a_callback_that_was_overtaken_fails_the_group() -> None:
    def call_late(_: object) -> None:
        await_event("overtaken")
        dist.barrier()

    if dist.get_rank() == 1:
        await_event("attached")
    future = dist.barrier(async_op=True).get_future()
    if dist.get_rank() == 0:
        future = future.then(call_late)
        announce("attached")
    dist.barrier()
    if dist.get_rank() == 1:
        announce("overtaken")
        with pytest.raises(dist.DistBackendError, match=r"rank 0 .*abort"):
            dist.barrier()
    else:
        with pytest.raises(RuntimeError, match="later calls have overtaken it"):
            future.wait()


@ranks(2)
def test_the_exit_waits_for_a_group_that_another_thread_is_destroying() -> None:
    def destroy() -> None:
        announce("destroying")
        group.shutdown()

    group = dist.new_group()
    if dist.get_rank() == 0:
        work = dist.barrier(group, async_op=True)
        threading.Thread(target=destroy, daemon=True).start()
        await_event("destroying")
        time.sleep(0.1)
        for close in plugin.closers:
            close()
        assert work.is_completed()
        announce("closed")
    await_event("closed")


@ranks(2, nodes=ANY_PLACEMENT)
def test_a_callback_may_drop_a_group_that_the_exit_is_closing() -> None:
    groups = [dist.new_group()]
    dist.barrier()
    if dist.get_rank() == 0:
        future = dist.barrier(groups[0], async_op=True).get_future()
        future.add_done_callback(lambda _: groups.clear())
        with unittest.mock.patch.object(dist.ProcessGroup, "shutdown"):
            dist.destroy_process_group(groups[0])
        for close in plugin.closers:
            close()
        assert not groups
        announce("closed")
    await_event("closed")


@pytest.mark.parametrize("source", [1, None])
@ranks(2, nodes=ANY_PLACEMENT)
def test_the_callback_of_a_receive_may_destroy_its_group(source: int | None) -> None:
    group = dist.new_group()
    if dist.get_rank() == 0:
        future = dist.irecv(mine(3), source, group).get_future()
        destroyed = future.then(lambda _: dist.destroy_process_group(group))
        announce("posted")
        destroyed.wait()
    else:
        await_event("posted")
        dist.send(mine(3), 0, group)
    dist.barrier()
    for close in plugin.closers:
        close()


@ranks(2, nodes=ANY_PLACEMENT)
def test_a_forked_child_does_not_wait_for_its_parents_calls_at_exit() -> None:
    if dist.get_rank() == 1:
        await_event("child ended")
    works = [dist.barrier(async_op=True), dist.irecv(mine(3))]
    if dist.get_rank() == 0:
        if (child := os.fork()) == 0:
            for close in plugin.closers:
                close()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        announce("child ended")
    dist.send(mine(3), 1 - dist.get_rank())
    for work in works:
        work.wait()


@ranks(2, nodes=ANY_PLACEMENT)
def test_a_forked_child_is_refused_and_does_no_harm() -> None:
    if (child := os.fork()) == 0:
        try:
            dist.barrier()
        except dist.DistBackendError as error:
            os._exit(0 if "forked" in str(error) else 1)
        os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    dist.barrier()
