"""What a script sees when a peer disagrees, stalls or dies, and when its user presses Ctrl-C."""

import os
import signal
import time
from collections.abc import Callable
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from ranks import announce, await_event, init, presses_of_ctrl_c, ranks
from values import assert_same, everyones, mine

SHORT = timedelta(milliseconds=300)


def ddp_step() -> Callable[[], object]:
    model = DistributedDataParallel(torch.nn.Linear(4, 4))
    return lambda: model(mine(2, 4)).sum().backward()


# Each sets up, on all ranks, and returns something that waits for rank 1.
WAITS: dict[str, Callable[[], Callable[[], object]]] = {
    "blocking": lambda: lambda: dist.all_reduce(mine(3)),
    "work": lambda: lambda: dist.all_reduce(mine(3), async_op=True).wait(),
    "recv": lambda: lambda: dist.recv(mine(3), 1),
    "recv_any": lambda: lambda: dist.recv(mine(3)),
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
def test_a_failed_future_has_the_whole_message() -> None:
    future = dist.all_reduce(mine(3 + dist.get_rank()), async_op=True).get_future()
    with pytest.raises(dist.DistBackendError, match="the ranks disagree"):
        future.wait()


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


@ranks(2)
def test_a_group_has_its_own_timeout() -> None:
    group = dist.new_group(timeout=timedelta(seconds=3))
    expect_timeout(lambda: dist.barrier(group), r"timed out after 3 s.*rank 1 \(pid \d+\) has not made")
    dist.barrier()


@ranks(2)
def test_a_group_that_a_rank_never_joins_times_out() -> None:
    expect_timeout(lambda: dist.new_group(timeout=SHORT), "0.3 s of waiting for rank 1 to set up")


@pytest.mark.skipif(not hasattr(dist, "set_timeout"), reason="this PyTorch cannot change a timeout")
@pytest.mark.parametrize(("nodes", "words"), [("aa", "timed out after 0.3 s"), ("ab", "Gloo .*300ms")])
def test_the_timeout_can_be_changed(nodes: str, words: str) -> None:
    @ranks(2, nodes=nodes)
    def check() -> None:
        dist.barrier()
        if dist.get_rank() == 0:
            dist.set_timeout(SHORT)
        expect_timeout(lambda: dist.all_reduce(mine(3)), words)

    check()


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


@ranks(2)
def test_a_forked_child_is_refused_and_does_no_harm() -> None:
    if (child := os.fork()) == 0:
        try:
            dist.barrier()
        except dist.DistBackendError as error:
            os._exit(0 if "forked" in str(error) else 1)
        os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    dist.barrier()
