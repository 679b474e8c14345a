"""Stands in for PyTorch's kernels, which have no PTX and so cannot run in the simulator.

An operation copies its CUDA tensors to the host, computes there, and copies back. All of that happens on the
current stream, and waits for no other, so a missing wait between streams still shows. Dense copies on the GPU
wait for nothing. The allocator, streams, events, futures and autograd are PyTorch's own.
"""

import functools
import warnings
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

import cudart

# These operations have a CUDA implementation but launch no kernel, so they are not replaced.
KEPT = {
    *("empty", "empty_strided", "resize_", "set_", "is_set_to", "record_stream", "_local_scalar_dense"),
    *("as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex"),
}


def is_on_gpu(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cuda


def span(tensor: torch.Tensor) -> int:
    """The bytes from its first element to the end of its last."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return int((last + 1) * tensor.element_size()) if tensor.numel() else 0


def transfer(target: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    """Copies on the current stream, between tensors of the same shape and strides."""
    if source.numel():
        cudart.copy(target.data_ptr(), source.data_ptr(), span(source))
    return target


def twin(tensor: torch.Tensor, device: object) -> torch.Tensor:
    result = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)
    torch._C._set_conj(result, tensor.is_conj())
    torch._C._set_neg(result, tensor.is_neg())
    return transfer(result, tensor)


def compute_on_host(operation: Any, *positional: Any, **named: Any) -> Any:
    originals = {id(each): each for each in tree_leaves((positional, named)) if is_on_gpu(each)}
    twins = {key: twin(tensor, "cpu") for key, tensor in originals.items()}
    torch.cuda.current_stream().synchronize()
    if "device" in named:
        named["device"] = torch.device("cpu")
    host_positional, host_named = tree_map(lambda each: twins.get(id(each), each), (positional, named))
    result = operation(*host_positional, **host_named)

    parameters = operation._schema.arguments
    given = dict(zip((each.name for each in parameters), positional, strict=False)) | named
    written = tree_leaves([given.get(each.name) for each in parameters if each.is_write])
    for tensor in filter(is_on_gpu, written):
        if tensor.shape != twins[id(tensor)].shape:
            tensor.resize_(twins[id(tensor)].shape).as_strided_(tensor.shape, twins[id(tensor)].stride())
        transfer(tensor, twins[id(tensor)])

    known = {id(twins.get(id(each), each)): each for each in written if isinstance(each, torch.Tensor)}

    def bring_back(value: object) -> object:
        if id(value) in known or not isinstance(value, torch.Tensor):
            return known.get(id(value), value)
        return twin(value, "cuda")

    return tree_map(bring_back, result)


def copy(target: torch.Tensor, source: torch.Tensor, _non_blocking: bool = False) -> torch.Tensor:
    def form(tensor: torch.Tensor) -> object:
        return tensor.shape, tensor.dtype, tensor.is_contiguous(), tensor.is_conj(), tensor.is_neg()

    if not (isinstance(source, torch.Tensor) and target.is_contiguous() and form(target) == form(source)):
        return compute_on_host(torch.ops.aten.copy_.default, target, source)
    transfer(target, source)
    # A non-blocking copy waits too, since the pinned-memory allocator does not know of this copy.
    if not (target.is_cuda and source.is_cuda):
        torch.cuda.current_stream().synchronize()
    return target


def on_their_device(kernel: Any, *positional: Any, **named: Any) -> Any:
    devices = [each.device for each in tree_leaves((positional, named)) if is_on_gpu(each)]
    with torch.cuda.device(named.get("device") or devices[0]):
        return kernel(*positional, **named)


@functools.cache
def install() -> object:
    """Makes no CUDA call, so it may come before a fork."""
    # The fused kernels of attention have no twin on the host. Without them it is made of plain operations.
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    torch.backends.cuda.enable_cudnn_sdp(False)
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch warns of each kernel that is replaced
        for full_name in torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"):
            space, _, name = full_name.partition("::")
            packet, _, overload = name.partition(".")
            if space == "aten" and packet not in KEPT:
                operation = getattr(getattr(torch.ops.aten, packet), overload or "default")
                kernel = functools.partial(on_their_device, compute_on_host, operation)
                library.impl(name, kernel, "CUDA", allow_override=True)
        library.impl("copy_", functools.partial(on_their_device, copy), "CUDA", allow_override=True)
    return library
