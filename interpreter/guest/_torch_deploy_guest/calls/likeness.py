"""Digests of a replica's parameters, by which the host compares it with another's."""

import ctypes
import sys
import zlib
from collections.abc import Iterator
from typing import Any

from _torch_deploy_guest.replicas.inventory import walk

_PIECE_BYTES = 1 << 24


def digest_parameters(replica: Any) -> list[tuple[str, int]]:
    """The host calls this, on another thread. Each name says on which kind of device it is."""
    module_type = getattr(getattr(sys.modules.get("torch"), "nn", None), "Module", None)
    if not module_type:
        return []
    digests, seen = [], set[int]()
    for module in walk(replica):
        if not issubclass(type(module), module_type) or id(module) in seen:
            continue
        for prefix, part in list(module.named_modules()):
            seen.add(id(part))
            for name, parameter in list(part._parameters.items()):
                for tensor in _dense_parts(parameter):
                    label = f"{prefix}.{name} on the {tensor.device.type}".lstrip(".")
                    digests.append((label, _digest(tensor)))
    return digests


def _dense_parts(tensor: Any) -> Iterator[Any]:
    torch = sys.modules["torch"]
    if tensor is None or torch.nn.parameter.is_lazy(tensor):
        return
    if hasattr(type(tensor), "__tensor_flatten__"):  # as torchao's quantized weights have
        for name in tensor.__tensor_flatten__()[0]:
            yield from _dense_parts(getattr(tensor, name))
    elif type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
        is_strided = tensor.layout is torch.strided and not tensor.is_nested
        if is_strided and not (tensor.is_meta or tensor.is_quantized):
            yield tensor


def _digest(tensor: Any) -> int:
    """It reads only through torch's operators: asking for a shared weight's address may copy it."""
    torch = sys.modules["torch"]
    digest = zlib.crc32(repr((tuple(tensor.shape), tensor.dtype)).encode())
    elements = tensor.detach().as_subclass(torch.Tensor).reshape(-1)
    for piece in elements.split(max(_PIECE_BYTES // elements.itemsize, 1)):
        copy = piece.to("cpu", copy=True, memory_format=torch.contiguous_format)
        digest = zlib.crc32((ctypes.c_char * copy.nbytes).from_address(copy.data_ptr()), digest)
    return digest
