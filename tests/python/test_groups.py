"""Subgroups, backend strings, and groups that span machines."""

import locale
import os
import subprocess
import threading
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from ranks import (
    ANY_DEVICE,
    ANY_PLACEMENT,
    announce,
    await_event,
    folder,
    init,
    needs_split,
    ranks,
    wait_until,
)
from shmccl import plugin
from test_collectives import (
    Layout,
    all_reduced,
    check_object_forms,
    check_reductions,
    check_rooted_collectives,
    check_tensor_forms,
    each_layout,
)
from values import assert_same, everyones, mine, of_rank, strided


def check_subgroup(group: dist.ProcessGroup, members: list[int]) -> None:
    if dist.get_rank() in members:
        tensor = mine(5)
        dist.all_reduce(tensor, group=group)
        assert_same(tensor, everyones(5)[members].sum(0))
        tensor = mine(5)
        dist.broadcast(tensor, members[-1], group=group)
        assert_same(tensor, of_rank(members[-1], 5))


@ranks(3, devices=ANY_DEVICE)
def test_subgroups_may_overlap() -> None:
    for members in [0, 2], [1, 2], [1]:
        check_subgroup(dist.new_group(members), members)


@ranks(3, devices=ANY_DEVICE, with_group=False)
def test_groups_may_be_bound_to_a_device() -> None:
    device = torch.empty(0).device
    if device.type == "cpu" and torch.__version__ < (2, 16):
        init()  # older releases bind accelerators only
    else:
        init(device_id=torch.device(device.type, device.index or 0))
    dist.barrier()
    check_subgroup(dist.new_group([0, 2]), [0, 2])


@needs_split
@ranks(3, nodes=ANY_PLACEMENT, with_group=False)
def test_a_group_can_be_split() -> None:
    init(device_id=torch.device("cpu", 0))
    group = dist.split_group(split_ranks=[[0, 2], [1]])
    check_subgroup(group, [1] if dist.get_rank() == 1 else [0, 2])


@ranks(2, nodes=ANY_PLACEMENT, with_group=False)
def test_a_store_serves_one_group_after_another_and_nothing_is_left() -> None:
    for turn in range(4):
        # A late rank 0 leaves its peer to find what the last group wrote.
        if os.environ["RANK"] == str(turn % 2):
            threading.Event().wait(0.1)
        init()
        group = dist.group.WORLD
        assert_same(all_reduced(mine(3)), everyones(3).sum(0))
        dist.destroy_process_group()
        with open("/proc/self/maps") as maps:
            assert "/dev/shm/shmccl" not in maps.read()
        with pytest.raises(dist.DistBackendError, match="has been destroyed"):
            group.allgather([[torch.zeros(1), torch.zeros(1)]], [torch.zeros(1)])


def count_our_threads() -> int:
    """Gloo's have names of their own."""
    names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    return sum("gloo" not in name and name != "shmccl-monitor\n" for name in names)


# In PyTorch 2.8, Gloo's threads have no names to tell them by.
@ranks(2, nodes="" if torch.__version__ < (2, 9) else ANY_PLACEMENT)
def test_a_group_that_makes_only_blocking_calls_has_no_thread() -> None:
    before = count_our_threads()
    for _ in range(10):
        dist.barrier(dist.new_group())
    assert count_our_threads() < before + 10


@ranks(3, nodes="aab")
def test_the_callers_float_mode_does_not_reach_an_average_between_machines() -> None:
    tiny = torch.full((3,), 1e-40)
    tensor = tiny.clone()
    torch.set_flush_denormal(True)
    dist.all_reduce(tensor, dist.ReduceOp.AVG)
    torch.set_flush_denormal(False)
    assert_same(tensor, tiny)


@pytest.mark.skipif(not os.path.exists("/usr/share/i18n/charmaps"), reason="it needs the package locales")
@ranks(1, with_group=False)
def test_a_locale_may_have_a_decimal_comma() -> None:
    source = 'LC_NUMERIC\ndecimal_point ","\nthousands_sep ""\ngrouping -1\nEND LC_NUMERIC\n'
    # It complains of the categories that are left out, and writes this one.
    subprocess.run(["localedef", "-c", folder() / "comma"], input=source.encode(), check=False)
    os.environ["LOCPATH"] = str(folder())
    locale.setlocale(locale.LC_NUMERIC, "comma")
    assert locale.localeconv()["decimal_point"] == ","
    init()
    assert_same(all_reduced(mine(3)), mine(3))


@pytest.mark.usefixtures("never_gated")
@ranks(2, devices=ANY_DEVICE, nodes=ANY_PLACEMENT)
def test_destroying_a_group_finishes_its_collectives() -> None:
    tensor, expected = mine(3001), everyones(3001).sum(0)
    all_reduced(mine(1))  # the first call on a GPU waits for all ranks
    # So does every one that goes between machines.
    if dist.get_rank() == 1 and (tensor.is_cpu or "GROUP_RANK" not in os.environ):
        await_event("queued")
    dist.all_reduce(tensor, async_op=True)
    announce("queued")
    dist.destroy_process_group()
    assert_same(tensor, expected)


@ranks(2, nodes=ANY_PLACEMENT)
def test_destroying_a_group_ends_its_open_receives() -> None:
    futures = [dist.irecv(mine(3), source).get_future() for source in (1 - dist.get_rank(), None)]
    dist.barrier()
    announce(f"met {dist.get_rank()}")
    await_event(f"met {1 - dist.get_rank()}")
    dist.destroy_process_group()
    for future in futures:
        with pytest.raises(dist.DistBackendError):
            future.wait()


@ranks(3, nodes="aab")
def test_a_receive_that_is_left_open_on_another_machine_fails_alone() -> None:
    rank, tensor = dist.get_rank(), mine(3)
    work = dist.irecv(mine(3), 2) if rank == 0 else None
    dist.barrier()
    if work:
        wait_until(work.is_completed)
        assert not work.is_success()
        dist.send(tensor, 1)
    elif rank == 1:
        dist.recv(tensor, 0)
        assert_same(tensor, of_rank(0, 3))


@pytest.mark.parametrize(("backend", "on_cpu"), [("cpu:gloo,cuda:shmccl", "gloo"), ("cpu:shmccl", "shmccl")])
@ranks(2, with_group=False)
def test_a_backend_string_may_mix_backends(backend: str, on_cpu: str) -> None:
    init(backend)
    assert dist.group.WORLD._get_backend(torch.device("cpu")).name() == on_cpu
    assert_same(all_reduced(mine(3)), everyones(3).sum(0))


@ranks(2, with_group=False)
def test_the_debug_wrapper_and_the_flight_recorder_work() -> None:
    getattr(dist.distributed_c10d, "_FR_SELF_RECORDING_BACKENDS", set[str]()).discard("shmccl")
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    init()
    assert_same(all_reduced(mine(3)), everyones(3).sum(0))


@pytest.mark.parametrize(
    ("backend", "names", "expected"),
    [
        ("NCCL", "nccl", "shmccl"),
        ("gloo", "nccl", "gloo"),
        ("mpi", "nccl gloo", "mpi"),
        ("cpu:gloo,cuda:nccl", "nccl", "cpu:gloo,cuda:shmccl"),
        ("cpu:gloo,cuda:nccl", "nccl gloo", "shmccl"),
        ("undefined", "nccl gloo", "shmccl"),
    ],
)
def test_only_the_named_backends_are_redirected(backend: str, names: str, expected: str) -> None:
    assert plugin.redirected(backend, frozenset(names.split())) == expected


@pytest.mark.skipif(not dist.is_nccl_available(), reason="this PyTorch has no options for NCCL")
@ranks(2, devices=ANY_DEVICE, with_group=False)
def test_a_redirected_script_may_pass_what_it_would_to_nccl() -> None:
    plugin._redirect(dist.distributed_c10d, frozenset(["nccl"]))
    device = torch.empty(0).device
    options = dist.ProcessGroupNCCL.Options(is_high_priority_stream=True)
    init(dist.Backend.NCCL, pg_options=options, device_id=device if device.type == "cuda" else None)
    dist.barrier(device_ids=[device.index] if device.type == "cuda" else None)
    assert dist.get_backend() == "shmccl"
    for members in [0, 1], [1]:
        check_subgroup(dist.new_group(members, backend="nccl", pg_options=options), members)
    if device.type == "cuda":
        check_subgroup(dist.split_group(split_ranks=[[0, 1]], pg_options=options), [0, 1])
    assert dist.get_backend(dist.new_group(backend="gloo")) == "gloo"


@ranks(4, nodes="abab", devices=ANY_DEVICE)
def test_reductions_span_machines() -> None:
    check_reductions([torch.float32, torch.bfloat16, torch.int64, torch.bool])
    assert_same(all_reduced(strided(mine(3, 4))), everyones(3, 4).sum(0))
    assert_same(all_reduced(mine(3), dist._make_nccl_premul_sum(0.5)), everyones(3).sum(0) / 2)


@ranks(3, nodes="aab")
def test_a_type_that_gloo_lacks_is_refused_and_does_no_harm() -> None:
    with pytest.raises(TypeError, match="Gloo cannot reduce int16"):
        dist.all_reduce(mine(3, dtype=torch.int16))
    assert_same(all_reduced(mine(3)), everyones(3).sum(0))


@each_layout
@ranks(3, nodes="aab")
def test_a_reduce_scatter_between_machines_keeps_its_operation(lay: Layout) -> None:
    everyone = everyones(3, 4, 5)[:, dist.get_rank()]
    for op, expected in (dist.ReduceOp.SUM, everyone.sum(0)), (dist.ReduceOp.MIN, everyone.amin(0)):
        shard = lay(torch.zeros(4, 5))
        dist.reduce_scatter(shard, [lay(part) for part in mine(3, 4, 5)], op)
        assert_same(shard, expected)
        shard = lay(torch.zeros(4, 5))
        dist.reduce_scatter_tensor(shard, lay(mine(3, 4, 5).flatten(0, 1)), op)
        assert_same(shard, expected)


@each_layout
@ranks(4, nodes="abbb")
def test_the_other_calls_span_machines_of_unequal_size(lay: Layout) -> None:
    check_rooted_collectives(lay)
    check_tensor_forms(lay)
    shards = [lay(torch.zeros(4, 5)) for _ in range(4)]
    dist.all_gather(shards, lay(mine(4, 5)))
    assert_same(shards, list(everyones(4, 5)))
    check_object_forms()
    for members in [1, 3], [0, 3]:
        check_subgroup(dist.new_group(members), members)


@ranks(4, nodes="aabb")
def test_a_barrier_waits_for_a_rank_on_another_machine() -> None:
    if dist.get_rank() == 3:
        await_event("checked")
    work = dist.barrier(async_op=True)
    if dist.get_rank() == 1:
        threading.Event().wait(0.3)
        assert not work.is_completed()
        announce("checked")
    wait_until(work.is_completed)
    work.wait()


@ranks(3, nodes="aab")
def test_a_death_on_another_machine_reaches_every_rank() -> None:
    dist.barrier()
    announce(f"ready {dist.get_rank()}")
    if dist.get_rank() == 2:
        await_event("ready 0")
        os._exit(0)
    with pytest.raises(dist.DistBackendError, match=r"Gloo failed|rank 0 .*abort"):
        dist.all_reduce(mine(3))
