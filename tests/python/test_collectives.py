"""Every collective in every form, against a reference that each rank works out alone."""

import functools
from collections.abc import Callable

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

from ranks import ANY_DEVICE, ANY_PLACEMENT, ranks
from values import assert_same, everyones, mine, of_rank, strided

Layout = Callable[[torch.Tensor], torch.Tensor]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
ARITHMETIC = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.MAX: torch.maximum,
}
BITWISE = {ReduceOp.BAND: torch.bitwise_and, ReduceOp.BOR: torch.bitwise_or, ReduceOp.BXOR: torch.bitwise_xor}

each_layout = pytest.mark.parametrize("lay", [torch.clone, strided], ids=["dense", "strided"])


def all_reduced(tensor: torch.Tensor, op: object = ReduceOp.SUM) -> torch.Tensor:
    dist.all_reduce(tensor, op)
    return tensor


def check_reductions(dtypes: list[torch.dtype]) -> None:
    for dtype in dtypes:
        everyone = everyones(1001, dtype=dtype)
        for op, combine in (ARITHMETIC | ({} if dtype.is_floating_point else BITWISE)).items():
            assert_same(all_reduced(mine(1001, dtype=dtype), op), functools.reduce(combine, everyone))
        if dtype != torch.bool:
            mean = everyone.cpu().double().sum(0) / len(everyone)
            assert_same(all_reduced(mine(1001, dtype=dtype), ReduceOp.AVG).cpu(), mean.to(dtype))


@ranks(3, devices=ANY_DEVICE)
def test_all_reduce_takes_every_type_and_operation() -> None:
    check_reductions([*FLOATS, *INTEGERS, torch.bool])


@ranks(3, devices=ANY_DEVICE)
def test_all_reduce_takes_any_shape() -> None:
    for shape in [(), (0,), (3, 0), (1,), (2, 3, 5), (3_000_001,)]:
        assert_same(all_reduced(mine(*shape)), everyones(*shape).sum(0))


@ranks(3, devices=ANY_DEVICE)
def test_each_rank_scales_its_own_input() -> None:
    factors = torch.tensor([0.5, 2, -3])
    for factor in factors[dist.get_rank()].item(), factors[dist.get_rank()].reshape(1):
        assert_same(all_reduced(mine(9), dist._make_nccl_premul_sum(factor)), factors @ everyones(9))


@ranks(2, devices=ANY_DEVICE)
def test_ranks_with_different_layouts_meet_in_logical_order() -> None:
    tensor = mine(2, 3, 4, 5)
    if dist.get_rank() == 0:
        tensor = tensor.contiguous(memory_format=torch.channels_last)
    assert_same(all_reduced(tensor), everyones(2, 3, 4, 5).sum(0))


@ranks(2, devices=ANY_DEVICE)
def test_the_gaps_of_a_view_are_left_alone() -> None:
    whole, expected = mine(4, 6), mine(4, 6)
    dist.all_reduce(whole[:, ::2])
    expected[:, ::2] = everyones(4, 6).sum(0)[:, ::2]
    assert_same(whole, expected)


@ranks(2, devices=ANY_DEVICE, nodes=ANY_PLACEMENT)
def test_complex_numbers_are_summed_and_moved() -> None:
    for dtype in torch.complex64, torch.complex128:
        everyone = everyones(6, dtype=dtype)
        assert_same(all_reduced(mine(6, dtype=dtype), ReduceOp.AVG), everyone.mean(0))
        shard = torch.empty(3, dtype=dtype)
        dist.reduce_scatter_tensor(shard, mine(6, dtype=dtype))
        assert_same(shard, everyone.sum(0).chunk(2)[dist.get_rank()])
        tensor = mine(6, dtype=dtype)
        dist.broadcast(tensor, 1)
        assert_same(tensor, everyone[1])
        with pytest.raises(ValueError, match="complex"):
            dist.reduce_scatter_tensor(shard, mine(6, dtype=dtype), ReduceOp.MAX)


@ranks(2, devices=ANY_DEVICE, nodes=ANY_PLACEMENT)
def test_types_without_arithmetic_can_still_be_moved() -> None:
    tensor = mine(7, dtype=torch.float8_e4m3fnuz)
    dist.broadcast(tensor, 1)
    assert_same(tensor.float(), of_rank(1, 7))
    with pytest.raises(TypeError, match="cannot reduce Float8_e4m3fnuz"):
        dist.all_reduce(tensor)


@ranks(3, devices=ANY_DEVICE, nodes=ANY_PLACEMENT)
def test_every_collective_takes_every_kind_of_tensor() -> None:
    rank = dist.get_rank()
    for dtype, width in (torch.bool, 4), (torch.bfloat16, 4), (torch.complex64, 4), (torch.float32, 0):
        # A conjugate view holds other values in memory than it shows.
        everyone = everyones(3, width, dtype=dtype).conj()
        total = functools.reduce(torch.add, everyone)
        tensor, whole = torch.zeros(3, width, dtype=dtype), torch.zeros(3, 3, width, dtype=dtype)
        dist.gather(everyone[rank], list(whole) if rank == 1 else None, 1)
        assert_same(whole, everyone if rank == 1 else torch.zeros_like(whole))
        dist.reduce_scatter_tensor(tensor[:1], everyone[rank])
        assert_same(tensor[0], total[rank])

        everyone = everyone.resolve_conj()  # PyTorch refuses it for the rest
        dist.reduce(tensor.copy_(everyone[rank]), 2)
        assert_same(tensor, total if rank == 2 else everyone[rank])
        dist.all_to_all_single(tensor, everyone[rank])
        assert_same(tensor, everyone[:, rank])
        dist.scatter(tensor, list(everyone) if rank == 0 else None, 0)
        assert_same(tensor, everyone[rank])
        dist.all_gather_into_tensor(tensor, everyone[rank, :1])
        assert_same(tensor, everyone[:, 0])


@ranks(3, devices=ANY_DEVICE, nodes=ANY_PLACEMENT)
def test_reduce_takes_the_operations_of_all_reduce() -> None:
    for op, scale in (ReduceOp.AVG, 1), (dist._make_nccl_premul_sum(2.0), 6):
        dist.reduce(tensor := 3 * mine(5), 1, op)
        assert_same(tensor, scale * everyones(5).sum(0) if dist.get_rank() == 1 else 3 * mine(5))


@ranks(3, devices=ANY_DEVICE, nodes=ANY_PLACEMENT)
def test_an_average_is_finite_where_the_sum_is_not() -> None:
    tensor = torch.full((5,), 40000, dtype=torch.float16)
    assert_same(all_reduced(tensor.clone(), ReduceOp.AVG), tensor)


@ranks(3, devices=ANY_DEVICE, nodes=ANY_PLACEMENT)
def test_min_and_max_keep_the_nan_of_any_rank() -> None:
    for op in ReduceOp.MIN, ReduceOp.MAX:
        tensor = torch.ones(24)
        tensor[dist.get_rank() :: 4] = torch.nan
        assert_same(all_reduced(tensor, op).nan_to_num(7), torch.tensor(6 * [7.0, 7, 7, 1]))


@each_layout
@ranks(3, devices=ANY_DEVICE)
def test_rooted_collectives(lay: Layout) -> None:
    check_rooted_collectives(lay)


def check_rooted_collectives(lay: Layout) -> None:
    rank, everyone = dist.get_rank(), everyones(4, 5)
    for root in range(len(everyone)):
        tensor = lay(mine(4, 5))
        dist.broadcast(tensor, root)
        assert_same(tensor, everyone[root])

        tensor = lay(mine(4, 5))
        dist.reduce(tensor, root)
        if rank == root:
            assert_same(tensor, everyone.sum(0))

        shards = [lay(torch.zeros(4, 5)) for _ in everyone] if rank == root else None
        dist.gather(lay(mine(4, 5)), shards, root)
        if shards:
            assert_same(shards, list(everyone))

        tensor = lay(torch.zeros(4, 5))
        dist.scatter(tensor, shards, root)
        assert_same(tensor, everyone[rank])

        if hasattr(dist, "gather_single"):
            whole = torch.zeros_like(everyone)
            dist.gather_single(lay(mine(4, 5)), whole if rank == root else None, root)
            assert_same(whole, everyone * (rank == root))


@each_layout
@ranks(3, devices=ANY_DEVICE)
def test_tensor_forms(lay: Layout) -> None:
    check_tensor_forms(lay)


def check_tensor_forms(lay: Layout) -> None:
    rank, size = dist.get_rank(), dist.get_world_size()
    everyone = everyones(size, 5)
    whole = lay(torch.zeros(size * size, 5))
    dist.all_gather_into_tensor(whole, lay(mine(size, 5)))
    assert_same(whole, everyone.flatten(0, 1))

    shard = lay(torch.zeros(1, 5))
    dist.reduce_scatter_tensor(shard, lay(mine(size, 5)), ReduceOp.MAX)
    assert_same(shard[0], everyone.amax(0)[rank])

    column = lay(torch.zeros(size, 5))
    dist.all_to_all_single(column, lay(mine(size, 5)))
    assert_same(column, everyone[:, rank])


@ranks(3, devices=ANY_DEVICE, nodes=ANY_PLACEMENT)
def test_a_shard_may_be_a_slice_of_the_whole() -> None:
    rank = dist.get_rank()
    whole = torch.zeros(3, 5)
    dist.all_gather_into_tensor(whole, whole[rank].copy_(mine(5)))
    assert_same(whole, everyones(5))
    dist.reduce_scatter_tensor(whole[rank], whole)
    assert_same(whole[rank], 3 * mine(5))
    whole = mine(3, 5)
    dist.all_to_all_single(whole, whole)
    assert_same(whole, everyones(3, 5)[:, rank])


@each_layout
@ranks(3, devices=ANY_DEVICE, nodes=ANY_PLACEMENT)
def test_list_forms_with_uneven_shards(lay: Layout) -> None:
    rank, rows = dist.get_rank(), [2, 0, 5]
    shards = [lay(torch.zeros(count, 3)) for count in rows]
    dist.all_gather(shards, lay(mine(rows[rank], 3)))
    assert_same(shards, [of_rank(peer, rows[peer], 3) for peer in range(3)])

    shard = lay(torch.zeros(rows[rank], 3))
    dist.reduce_scatter(shard, [lay(part) for part in mine(7, 3).split(rows)])
    assert_same(shard, everyones(7, 3).sum(0).split(rows)[rank])

    # Rank a sends a + b rows to rank b.
    rows = [rank + peer for peer in range(3)]
    expected = [of_rank(3 * peer + rank, rows[peer], 2) for peer in range(3)]
    inputs = [lay(of_rank(3 * rank + peer, rows[peer], 2)) for peer in range(3)]
    outputs = [lay(torch.zeros(count, 2)) for count in rows]
    dist.all_to_all(outputs, inputs)
    assert_same(outputs, expected)

    output = lay(torch.zeros(sum(rows), 2))
    dist.all_to_all_single(output, lay(torch.cat(inputs)), rows, rows)
    assert_same(output, torch.cat(expected))


@each_layout
@ranks(2, devices=ANY_DEVICE, nodes=ANY_PLACEMENT)
def test_coalesced_forms(lay: Layout) -> None:
    shapes = [(2, 3), (4, 1)]
    sums = [everyones(*shape).sum(0) for shape in shapes]
    tensors = [lay(mine(*shape)) for shape in shapes]
    dist.all_reduce_coalesced(tensors)
    assert_same(tensors, sums)

    lists = [[lay(torch.zeros(shape)) for shape in shapes] for _ in range(2)]
    dist.all_gather_coalesced(lists, [lay(mine(*shape)) for shape in shapes])
    assert_same(lists, [[of_rank(peer, *shape) for shape in shapes] for peer in range(2)])

    wholes = [lay(torch.zeros(2, *shape)) for shape in shapes]
    with dist._coalescing_manager(async_ops=True) as manager:
        for whole, shape in zip(wholes, shapes, strict=True):
            dist.all_gather_into_tensor(whole, lay(mine(*shape)))
    manager.wait()
    assert_same(wholes, [everyones(*shape) for shape in shapes])

    with dist._coalescing_manager(device=tensors[0].device):
        for tensor, whole in zip(tensors, wholes, strict=True):
            dist.reduce_scatter_tensor(tensor, whole)
    assert_same(tensors, [2 * mine(*shape) for shape in shapes])


@ranks(3)
def test_object_forms() -> None:
    check_object_forms()


def check_object_forms() -> None:
    rank, size = dist.get_rank(), dist.get_world_size()
    objects: list[object] = [{"rank": peer, "text": "x" * 1000 * peer} for peer in range(size)]
    gathered: list[object] = [None] * size
    dist.all_gather_object(gathered, objects[rank])
    assert gathered == objects

    received: list[object] = [objects[rank]]
    dist.broadcast_object_list(received, src=2)
    assert received == [objects[2]]

    gathered = [None] * size
    dist.gather_object(objects[rank], gathered if rank == 1 else None, dst=1)
    assert gathered == (objects if rank == 1 else [None] * size)

    dist.scatter_object_list(received, gathered if rank == 1 else None, src=1)
    assert received == [objects[rank]]

    if rank == 0:
        dist.send_object_list([objects], dst=2)
    elif rank == 2:
        assert dist.recv_object_list(received, src=0) == 0
        assert received == [objects]


@each_layout
@ranks(2, devices=ANY_DEVICE, nodes=ANY_PLACEMENT)
def test_parameters_and_inference_tensors_are_written_in_place(lay: Layout) -> None:
    parameter = torch.nn.Parameter(lay(mine(3, 4)))
    dist.broadcast(parameter, 1, async_op=True).wait()
    assert_same(parameter.detach(), of_rank(1, 3, 4))
    assert parameter.is_leaf
    with torch.inference_mode():
        tensor = lay(mine(3, 4))
        dist.all_reduce(tensor, async_op=True).wait()
        assert_same(tensor, everyones(3, 4).sum(0))
        whole = lay(torch.zeros(6, 4))
        dist.all_gather_into_tensor(whole, mine(3, 4))
        assert_same(whole, everyones(3, 4).flatten(0, 1))


@ranks(2, devices=ANY_DEVICE, nodes=ANY_PLACEMENT)
def test_bad_tensors_are_refused_and_do_no_harm() -> None:
    with pytest.raises(NotImplementedError, match=r"shmccl does not take sparse tensors.*to_dense"):
        dist.all_reduce(torch.eye(3, device="cpu").to_sparse())
    with pytest.raises(ValueError, match="must have 2 times the elements"):
        dist.all_gather_into_tensor(torch.zeros(5), torch.zeros(3))
    with pytest.raises(TypeError, match="Double and Float"):
        dist.all_gather_into_tensor(torch.zeros(6, dtype=torch.float64), torch.zeros(3))
    with pytest.raises(ValueError, match="3 tensors, but the group has 2 ranks"):
        dist.all_gather([torch.zeros(3) for _ in range(3)], torch.zeros(3))
    with pytest.raises(RuntimeError, match="Split sizes"):
        dist.all_to_all_single(torch.zeros(4), torch.zeros(4), [1, 2], [2, 2])
    with pytest.raises(dist.DistBackendError, match="does not apply to dtype float32"):
        dist.all_reduce(torch.zeros(3), ReduceOp.BXOR)
    with pytest.raises(ValueError, match="the root is rank 2, but the group has 2 ranks"):
        dist.reduce(torch.zeros(3), group_dst=2)
    assert_same(all_reduced(mine(3)), everyones(3).sum(0))


@ranks(1, devices=ANY_DEVICE)
def test_a_world_of_one() -> None:
    check_rooted_collectives(torch.clone)
    check_tensor_forms(strided)
