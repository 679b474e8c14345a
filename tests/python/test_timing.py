"""PyTorch's collective timing, its flight recorder and SHMCCL_REPORT. Only lower bounds rely on a clock."""

import json
import os
import time
from typing import Any

import pytest
import torch
import torch.distributed as dist

from ranks import ANY_DEVICE, announce, await_event, folder, has_gpu, init, ranks, wait_until
from values import mine

LATE_MS = 300
needs_recorder_hook = pytest.mark.skipif(
    not hasattr(dist.distributed_c10d, "FlightRecorderHook"),
    reason="this PyTorch records only its own backends",
)


def settle() -> None:
    """Attaches the device, and waits for all that is queued."""
    dist.all_reduce(mine(3))
    dist.barrier()


def sum_with_a_late_peer(async_op: bool = True) -> Any:
    """Rank 1 is late by half a second more than LATE_MS, for rank 0's thread or stream to reach the call."""
    tensor = mine(3)
    if dist.get_rank() == 1:
        await_event("calling")
        time.sleep(0.5 + LATE_MS / 1000)
    else:
        announce("calling")
    return dist.all_reduce(tensor, async_op=async_op)


@ranks(2, devices=ANY_DEVICE)
def test_a_duration_has_the_wait_for_a_late_peer_but_not_the_calls_before() -> None:
    dist.group.WORLD._enable_collectives_timing()
    settle()
    second_tensor = mine(3)
    began = time.monotonic()
    first = sum_with_a_late_peer()
    second = dist.all_reduce(second_tensor, async_op=True)
    wait_until(lambda: first.is_completed() and second.is_completed())
    elapsed_ms = 1000 * (time.monotonic() - began)
    assert 0 < first._get_duration() + second._get_duration() < elapsed_ms
    assert dist.get_rank() == 1 or first._get_duration() > LATE_MS


@ranks(2, devices=ANY_DEVICE, with_group=False)
def test_a_message_has_a_duration_and_a_result_only_once_it_has_ended() -> None:
    os.environ["TORCH_NCCL_ENABLE_TIMING"] = "1"
    init()
    settle()
    tensor = mine(3)
    if dist.get_rank() == 1:
        await_event("checked")
        dist.send(tensor, 0)
        return
    work = dist.irecv(tensor, 1)
    result = work.get_future_result()
    time.sleep(0.05)
    with pytest.raises(dist.DistBackendError, match="no duration until it has completed"):
        work._get_duration()
    assert not result.done()
    announce("checked")
    work.wait()
    assert result.wait() == 0 and work._get_duration() > 0


@ranks(2, devices=ANY_DEVICE)
def test_a_batch_has_a_duration() -> None:
    dist.group.WORLD._enable_collectives_timing()
    settle()
    peer = 1 - dist.get_rank()
    (work,) = dist.batch_isend_irecv([dist.P2POp(call, mine(3), peer) for call in (dist.isend, dist.irecv)])
    wait_until(work.is_completed)
    assert work._get_duration() > 0


@ranks(2, devices=ANY_DEVICE)
def test_the_result_of_a_failed_call_is_an_error() -> None:
    settle()
    if dist.get_rank() == 1:
        await_event("called")
    else:
        result = dist.all_reduce(mine(3), async_op=True).get_future_result()
        announce("called")
        assert result.wait() == 2
    dist.group.WORLD.abort()


@pytest.mark.skipif(not has_gpu(), reason="PyTorch sees no GPU; see test_simulated.py")
@ranks(2, devices=("cuda",))
def test_a_stream_call_that_was_not_timed_says_how_to_time_it() -> None:
    work = dist.all_reduce(mine(3), async_op=True)
    wait_until(work.is_completed)
    with pytest.raises(dist.DistBackendError, match="_enable_collectives_timing"):
        work._get_duration()


@pytest.mark.skipif(not has_gpu(), reason="PyTorch sees no GPU; see test_simulated.py")
@pytest.mark.usefixtures("never_gated")
@ranks(2, devices=("cuda",))
def test_watching_for_a_result_leaves_a_capture_intact() -> None:
    tensor, copy, graph, stream = mine(3), mine(3), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    other = mine(3)
    settle()
    if dist.get_rank() == 1:
        await_event("captured")
    result = dist.all_reduce(tensor, async_op=True).get_future_result()
    if dist.get_rank() == 0:
        with torch.cuda.stream(stream):
            graph.capture_begin()
            copy.copy_(other)
            time.sleep(0.1)
            graph.capture_end()
        announce("captured")
    assert result.wait() == 0


@needs_recorder_hook
@pytest.mark.parametrize("async_op", [False, True])
@ranks(2, devices=ANY_DEVICE, with_group=False)
def test_the_flight_recorder_has_the_duration(async_op: bool) -> None:
    def last_entry() -> Any:
        return json.loads(torch._C._distributed_c10d._dump_fr_trace_json(backend="shmccl"))["entries"][-1]

    dist.distributed_c10d._FR_SELF_RECORDING_BACKENDS.discard("shmccl")
    init()
    dist.group.WORLD._enable_collectives_timing()
    settle()
    sum_with_a_late_peer(async_op)
    wait_until(lambda: last_entry()["state"] == "completed")
    assert dist.get_rank() == 1 or last_entry()["duration_ms"] > LATE_MS


@pytest.mark.parametrize("async_op", [False, True])
@ranks(2)
def test_the_profiler_shows_the_wait(async_op: bool) -> None:
    with torch.autograd.profiler.profile() as profile:
        sum_with_a_late_peer(async_op)
        dist.barrier()
    (event,) = (each for each in profile.function_events if each.name == "shmccl:all_reduce")
    assert dist.get_rank() == 1 or event.time_range.elapsed_us() > 1000 * LATE_MS


@ranks(3, devices=ANY_DEVICE, with_group=False)
def test_all_groups_share_one_report() -> None:
    os.environ["SHMCCL_REPORT"] = "json"
    os.dup2(os.open(folder() / "stderr", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    init()
    rank, pair = dist.get_rank(), dist.new_group([1, 2])
    tensor = torch.zeros(10)
    dist.all_reduce(tensor)
    if rank > 0:
        dist.all_reduce(tensor, group=pair)
    dist.destroy_process_group()
    announce(f"left-{rank}")
    for other in range(3):
        await_event(f"left-{other}")
    (line,) = (each for each in (folder() / "stderr").read_text().splitlines() if "shmccl_report" in each)
    (row,) = (each for each in json.loads(line)["rows"] if each["operation"] == "all_reduce")
    assert (row["on"], row["calls"], row["bytes"]) == ("gpu" if tensor.is_cuda else "host", 2, 80)
