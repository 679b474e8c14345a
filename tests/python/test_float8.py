"""Reductions of 8-bit floats, against PyTorch's float32 arithmetic and its rounding."""

import functools

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

from ranks import ANY_DEVICE, ranks
from test_collectives import ARITHMETIC, all_reduced
from values import strided

each_float8 = pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
# On one machine, and on two that add in rank order too, so that their float32 sums have the same bits.
PLACEMENTS = ("", "aab")


def inputs_of_all(dtype: torch.dtype) -> torch.Tensor:
    """A row for each of three ranks, on the CPU: every pair of values, with a random third."""
    codes = torch.arange(256, device="cpu")
    third = torch.randint(256, (256 * 256,), generator=torch.Generator("cpu").manual_seed(0), device="cpu")
    return torch.stack([codes.repeat(256), codes.repeat_interleave(256), third]).byte().view(dtype)


def my_row(inputs: torch.Tensor) -> torch.Tensor:
    return inputs[dist.get_rank()].to(torch.get_default_device(), copy=True)


def assert_rounded(actual: torch.Tensor, exact: torch.Tensor) -> None:
    limit = torch.finfo(actual.dtype).max
    expected = exact.clamp(-limit, limit).to(actual.dtype)
    torch.testing.assert_close(actual.cpu().float(), expected.float(), rtol=0, atol=0, equal_nan=True)


@each_float8
@ranks(3, devices=ANY_DEVICE, nodes=PLACEMENTS)
def test_every_pair_of_values_is_reduced_in_float32_and_rounded_once(dtype: torch.dtype) -> None:
    inputs = inputs_of_all(dtype)
    wide = inputs.float()
    for op, function in ARITHMETIC.items():
        assert_rounded(all_reduced(my_row(inputs), op), functools.reduce(function, wide))
    total = functools.reduce(torch.add, wide)
    assert_rounded(all_reduced(my_row(inputs), ReduceOp.AVG), total / 3)
    for factor in 0.25, torch.tensor([0.25]).to(dtype):
        assert_rounded(all_reduced(my_row(inputs), dist._make_nccl_premul_sum(factor)), total / 4)


@each_float8
@ranks(3, devices=ANY_DEVICE, nodes=PLACEMENTS)
def test_only_the_result_saturates_and_a_nan_is_kept(dtype: torch.dtype) -> None:
    limit, nan = torch.finfo(dtype).max, torch.nan
    rows = [[limit, -limit, limit, 1], [limit, -limit, limit, nan], [limit, -limit, -limit, 1]]
    total = all_reduced(my_row(torch.tensor(rows, device="cpu").to(dtype))).cpu().float()
    assert total[:3].tolist() == [limit, -limit, limit] and total[3].isnan()


@each_float8
@ranks(3, devices=ANY_DEVICE, nodes=PLACEMENTS)
def test_the_other_reductions_take_float8(dtype: torch.dtype) -> None:
    rank, inputs = dist.get_rank(), inputs_of_all(dtype)[:, :60000:20].contiguous()
    total = functools.reduce(torch.add, inputs.float())
    dist.reduce(tensor := strided(my_row(inputs)), 1)
    if rank == 1:
        assert_rounded(tensor, total)
    dist.reduce_scatter_tensor(shard := torch.empty(1000, dtype=dtype), my_row(inputs))
    assert_rounded(shard, total.chunk(3)[rank])
    with pytest.raises(dist.DistBackendError, match="does not apply to dtype float8"):
        dist.all_reduce(my_row(inputs), ReduceOp.BXOR)


@each_float8
@ranks(3, devices=ANY_DEVICE, nodes=PLACEMENTS)
def test_moving_float8_keeps_every_bit(dtype: torch.dtype) -> None:
    inputs = inputs_of_all(dtype)[:, :256].contiguous()
    dist.all_gather_into_tensor(whole := torch.empty(3 * 256, dtype=dtype), my_row(inputs))
    assert torch.equal(whole.cpu().view(torch.uint8), inputs.flatten().view(torch.uint8))
