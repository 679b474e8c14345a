"""Makes the backend known to PyTorch. This runs inside `import torch`, so it is instant and never raises."""

import atexit
import functools
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

NAME = "shmccl"
REDIRECT_VARIABLE = "TORCH_SHMCCL_REDIRECT"
REDIRECTABLE = frozenset({"nccl", "gloo"})

closers: set[Callable[[], None]] = set()
"""Functions that close all groups. They run after the script's own exit handlers, which may need groups."""


def register() -> None:
    """PyTorch calls this, unless TORCH_DEVICE_BACKEND_AUTOLOAD is 0. A second call does nothing."""
    try:
        import torch.distributed as dist

        if not dist.is_available() or NAME in dist.Backend.backend_list:
            return
        dist.Backend.register_backend(NAME, _create, extended_api=True, devices=["cpu", "cuda"])
        atexit.register(lambda: [close() for close in closers])
        _skip_flight_recorder(dist.distributed_c10d)
        if setting := os.environ.get(REDIRECT_VARIABLE, "").strip().lower():
            _redirect(dist.distributed_c10d, _names_to_redirect(setting))
    except Exception as error:
        warnings.warn(f"shmccl could not set up its backend: {error}", stacklevel=2)


def _create(options: Any, _options_of_other_backends: object) -> object:
    from shmccl.backend import changed_timeout_of_world, create

    rank, size = options.group_rank, options.group_size
    return create(options.store, rank, size, options.timeout, changed_timeout_of_world())


def _skip_flight_recorder(c10d: Any) -> None:
    """The flight recorder takes longer than a small collective, so it is off unless its variable is set."""
    if not os.environ.keys() & {"TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"}:
        getattr(c10d, "_FR_SELF_RECORDING_BACKENDS", set[str]()).add(NAME)


def _names_to_redirect(setting: str) -> frozenset[str]:
    if setting in ("0", "1"):
        return REDIRECTABLE if setting == "1" else frozenset()
    names = frozenset(name.strip() for name in setting.split(","))
    if not names <= REDIRECTABLE:
        raise ValueError(f'{REDIRECT_VARIABLE} is "{setting}", but takes nccl, gloo, 1 for both, or 0')
    return names


def redirected(backend: str, names: frozenset[str]) -> str:
    """A backend string, such as "nccl" or "cpu:gloo,cuda:nccl", with shmccl in place of the given names."""
    spelled_out = "cpu:gloo,cuda:nccl" if backend == "undefined" else backend.lower()
    pairs = [part.rpartition(":") for part in spelled_out.split(",")]
    if not any(name in names for _, _, name in pairs):
        return backend
    if all(name in names for _, _, name in pairs):
        return NAME
    return ",".join(device + colon + (NAME if name in names else name) for device, colon, name in pairs)


def _redirect(c10d: Any, names: frozenset[str]) -> None:
    """A plugin cannot take a built-in name, so this wraps the function through which every group is made."""
    make_group = c10d._new_process_group_helper
    has_logged = False

    @functools.wraps(make_group)
    def wrapper(size: int, rank: int, ranks: list[int], backend: str, *rest: Any, **named: Any) -> Any:
        nonlocal has_logged
        chosen = redirected(backend, names)
        if chosen != backend and not has_logged:
            has_logged = True
            if (c10d.get_rank() if c10d.is_initialized() else rank) == 0:
                asked = "the default backend" if backend == "undefined" else f'"{backend}"'
                print(f'shmccl: {REDIRECT_VARIABLE} is set, so {asked} becomes "{chosen}"', file=sys.stderr)
        return make_group(size, rank, ranks, chosen, *rest, **named)

    c10d._new_process_group_helper = wrapper
