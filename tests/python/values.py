"""Tensors that every rank can work out for every other, so that each has the reference at hand."""

import torch
import torch.distributed as dist


def of_rank(rank: int, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """Small whole numbers, whose sums and products are exact in every type."""
    generator = torch.Generator("cpu").manual_seed(rank)
    real, imaginary = torch.randint(0, 4, (2, *shape), generator=generator, device="cpu")
    values = real + 1j * imaginary if dtype.is_complex else real
    return values.to(dtype).to(torch.get_default_device())


def mine(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return of_rank(dist.get_rank(), *shape, dtype=dtype)


def everyones(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """Stacked in rank order."""
    return torch.stack([of_rank(rank, *shape, dtype=dtype) for rank in range(dist.get_world_size())])


def strided(tensor: torch.Tensor) -> torch.Tensor:
    """The same values, with gaps between them and the dimensions in the opposite order in memory."""
    backwards = list(reversed(range(tensor.dim())))
    result = tensor.new_zeros([*reversed(tensor.shape), 2])[..., 0].permute(backwards)
    return result.copy_(tensor)


def exchange(sent: torch.Tensor, received: torch.Tensor) -> dist.Work:
    """With the other of two ranks."""
    peer = 1 - dist.get_rank()
    (work,) = dist.batch_isend_irecv(
        [dist.P2POp(dist.isend, sent, peer), dist.P2POp(dist.irecv, received, peer)]
    )
    return work


def assert_same(actual: object, expected: object) -> None:
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
