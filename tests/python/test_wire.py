"""SHMCCL_WIRE reaches a PyTorch program through the variable alone."""

import os

import torch
import torch.distributed as dist

from ranks import init, ranks


@ranks(3, with_group=False)
def test_int8_rounds_large_sums_a_little_and_alike_on_all_ranks() -> None:
    os.environ["SHMCCL_WIRE"] = "int8"
    init()
    inputs = torch.randn(3, 100_001, generator=torch.Generator().manual_seed(0))
    exact = inputs[0] + inputs[1] + inputs[2]
    large, small = inputs[dist.get_rank()].clone(), inputs[dist.get_rank(), :1000].clone()
    dist.all_reduce(large)
    dist.all_reduce(small)
    assert small.equal(exact[:1000])
    assert 0.003 < (large - exact).norm() / exact.norm() < 0.01
    first = large.clone()
    dist.broadcast(first, 0)
    assert large.equal(first)
