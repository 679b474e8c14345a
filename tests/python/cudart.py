"""The calls of the CUDA runtime that the tests need and PyTorch does not offer."""

import contextlib
import ctypes
from collections.abc import Iterator

import torch

COPY_BY_ADDRESS = 4  # cudaMemcpyDefault
SEMAPHORE_WORDS = 8
_libc = ctypes.CDLL(None)
_semaphores: list[object] = []  # kept alive: a stream may reach its sem_wait after the block has ended


def _call(name: str, *arguments: object) -> None:
    runtime = ctypes.CDLL(f"libcudart.so.{torch.version.cuda.split('.')[0]}")
    if status := getattr(runtime, name)(*arguments):
        raise RuntimeError(f"{name} failed with error {status}")


def copy(target: int, source: int, size: int) -> None:
    """On the current stream."""
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    addresses = ctypes.c_void_p(target), ctypes.c_void_p(source)
    _call("cudaMemcpyAsync", *addresses, ctypes.c_size_t(size), COPY_BY_ADDRESS, stream)


@contextlib.contextmanager
def held(stream: torch.cuda.Stream) -> Iterator[None]:
    """What the block puts on the stream cannot begin before the block has ended."""
    semaphore = (ctypes.c_uint64 * SEMAPHORE_WORDS)()
    _semaphores.append(semaphore)
    _libc.sem_init(semaphore, 0, 0)
    _call("cudaLaunchHostFunc", ctypes.c_void_p(stream.cuda_stream), _libc.sem_wait, semaphore)
    try:
        yield
    finally:
        _libc.sem_post(semaphore)
