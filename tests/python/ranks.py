"""Runs a test's body as every rank of a job. Ranks are forked, so that PyTorch is imported only once.

The test process itself must therefore start no thread, make no group and never call CUDA.
"""

import contextlib
import faulthandler
import functools
import itertools
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import ParamSpec

import pytest
import torch
import torch.distributed as dist

import simulated

# Under `shmccl exec` the tests run on PyTorch's own backend, which then calls our NCCL library.
BACKEND = "nccl" if "_SHMCCL_EXEC" in os.environ else "shmccl"
DEADLINE_SECONDS = 240
TIMEOUT = timedelta(seconds=120)
Arguments = ParamSpec("Arguments")

_folder = Path()


def folder() -> Path:
    """In a rank: a folder that the job's ranks share."""
    return _folder


def init(
    backend: str | None = BACKEND, timeout: timedelta = TIMEOUT, store_name: str = "store", **options: object
) -> None:
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    store = dist.FileStore(str(folder() / store_name), -1)
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timeout, **options)


def announce(event: str) -> None:
    """With `await_event`, orders the ranks without using the backend."""
    (folder() / event).touch()


def await_event(event: str) -> None:
    wait_until((folder() / event).exists)


def wait_until(predicate: Callable[[], bool]) -> None:
    while not predicate():
        time.sleep(0.002)


@contextlib.contextmanager
def presses_of_ctrl_c() -> Iterator[None]:
    """Sends SIGINT whenever the main thread is stuck, since a signal before its wait only reaches Python.

    Stuck means that it keeps its place in the code, and sleeps or spins there rather than lacks a core.
    """
    main = threading.get_ident()
    clock, stat = time.pthread_getcpuclockid(main), Path(f"/proc/self/task/{os.getpid()}/stat")

    def press() -> None:
        place, signs, used = None, 0, 0.0
        while not has_ended.wait(0.05):
            frame = sys._current_frames()[main]
            last_place, place = place, (frame.f_code, frame.f_lasti)
            last_used, used = used, time.clock_gettime(clock)
            waits = used > last_used or stat.read_text().rpartition(") ")[2].startswith("S")
            signs = signs + waits if place == last_place else 0
            if signs == 10:
                signs = 0
                os.kill(os.getpid(), signal.SIGINT)

    has_ended = threading.Event()
    threading.Thread(target=press).start()
    try:
        yield
    finally:
        has_ended.set()


def _run_rank(rank: int, size: int, body: Callable[[], None]) -> None:
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    faulthandler.register(signal.SIGUSR2, file=2)
    try:
        body()
    except BaseException:
        (folder() / f"failure-{rank}").write_text(f"rank {rank}: {traceback.format_exc()}")
        os._exit(1)


def run(size: int, body: Callable[[], None]) -> None:
    """Fails unless `body` returns in every rank. The first rank to fail ends the others."""
    global _folder
    context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as scratch:
        _folder = Path(scratch)
        processes = [context.Process(target=_run_rank, args=(rank, size, body)) for rank in range(size)]
        for process in processes:
            process.start()
        deadline = time.monotonic() + DEADLINE_SECONDS
        while (alive := [each for each in processes if each.is_alive()]) and time.monotonic() < deadline:
            if any(each.exitcode for each in processes):
                break
            multiprocessing.connection.wait([each.sentinel for each in alive], 1)
        statuses = [process.exitcode for process in processes]
        if not any(statuses) and None in statuses:
            for process in alive:
                os.kill(process.pid or 0, signal.SIGUSR2)
            time.sleep(1)
        for process in processes:
            process.kill()
            process.join()
        tracebacks = "\n".join(path.read_text() for path in sorted(folder().glob("failure-*")))
        if statuses != [0] * size:
            raise AssertionError(f"the ranks ended with {statuses} (None: had to be killed)\n{tracebacks}")


def has_gpu() -> bool:
    return bool(torch.cuda.device_count())


def ranks(
    size: int,
    *,
    devices: tuple[str, ...] = ("cpu",),
    nodes: str | tuple[str, ...] = "",
    with_group: bool = True,
) -> Callable[[Callable[Arguments, None]], Callable[Arguments, None]]:
    """The test runs once with each of `devices` that this machine has as the default device.

    `nodes` has a letter for each rank, and ranks with different letters count as on different machines.
    Given several such strings, the test runs once with each.
    """

    def decorate(test: Callable[Arguments, None]) -> Callable[Arguments, None]:
        def body(device: str, letters: str, bound_test: Callable[[], None]) -> None:
            rank = int(os.environ["RANK"])
            if letters:
                os.environ["GROUP_RANK"] = letters[rank]
            if device == "cuda":
                torch.cuda.set_device(rank % torch.cuda.device_count())
                torch.set_default_device("cuda")
            if with_group:
                init()
            bound_test()
            if dist.is_initialized():
                dist.destroy_process_group()

        @functools.wraps(test)
        def wrapper(*positional: Arguments.args, **named: Arguments.kwargs) -> None:
            bound_test = functools.partial(test, *positional, **named)
            for device, letters in itertools.product(devices, [nodes] if isinstance(nodes, str) else nodes):
                if has_gpu() if device == "cuda" else not simulated.IS_ACTIVE:
                    run(size, functools.partial(body, device, letters, bound_test))

        return pytest.mark.cuda(wrapper) if "cuda" in devices else wrapper

    return decorate


ANY_DEVICE = ("cpu", "cuda")
ANY_PLACEMENT = ("", "abb")
needs_set_timeout = pytest.mark.skipif(
    not hasattr(dist, "set_timeout"), reason="this PyTorch cannot change a timeout"
)
needs_split = pytest.mark.skipif(torch.__version__ < (2, 9), reason="this PyTorch splits only NCCL's groups")
