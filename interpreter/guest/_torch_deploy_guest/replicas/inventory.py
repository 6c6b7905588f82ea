"""Finds the tensors of a replica."""

import collections
import gc
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from _torch_deploy_wire import context

from _torch_deploy_guest.replicas import weight_file
from _torch_deploy_guest.replicas.all_models import live_modules_and_tensors

# A storage's device or file, its first address there, and its size.
Extent = tuple[str, int, int]


def walk(replica: Any) -> Iterator[Any]:
    """Yields what belongs to an object: not classes, nor the modules and globals that code sees."""
    seen: dict[int, Any] = {}
    pending = collections.deque([replica])
    while pending:
        item = pending.popleft()
        # By type(): isinstance would ask proxies for their __class__.
        if id(item) in seen or issubclass(type(item), type | types.ModuleType | types.FrameType):
            continue
        seen[id(item)] = item
        yield item
        if type(item) is types.FunctionType:
            pending += (item.__closure__, item.__defaults__, item.__kwdefaults__, item.__dict__)
        elif type(item) is context.AllModels:
            pending += live_modules_and_tensors()
        else:
            pending += gc.get_referents(item)


class Inventory:
    def __init__(self, replica: Any) -> None:
        # The dense tensors on each storage.
        self.tensors: dict[Extent, list[Any]] = {}
        self.parameters: set[Extent] = set()
        self.buffers: set[Extent] = set()
        # By the id of a tensor that a module holds.
        self.names: dict[int, str] = {}
        self.on_meta: list[Any] = []
        # Objects of C++, in which torch packs the weights of its quantized layers.
        self.packed: list[Any] = []
        # Whether this covers the whole interpreter, whose code need not expect a pool.
        self.has_all_models = False
        self._torch: Any = sys.modules.get("torch")
        self._search(replica)

    def _search(self, replica: Any) -> None:
        torch, prefixes, offloaded = self._torch, dict[int, str](), set[int]()
        for item in walk(replica):
            if type(item) is context.AllModels:
                self.has_all_models = True
            elif not torch:
                continue
            elif issubclass(type(item), torch.nn.Module):
                prefix = prefixes.setdefault(id(item), "")
                for name, child in list(item._modules.items()):
                    prefixes.setdefault(id(child), f"{prefix}{name}.")
                parameters, buffers = dict(item._parameters.items()), dict(item._buffers.items())
                for name, value in (parameters | buffers | vars(item)).items():
                    self.names.setdefault(id(value), prefix + name)
                    if "_hf_hook" in vars(item):  # accelerate brings its tensors in for each call.
                        offloaded.add(id(value))
                self._add(parameters.values(), self.parameters)
                self._add(buffers.values(), self.buffers)
            elif issubclass(type(item), torch.Tensor):
                self._add([item], self.parameters if type(item) is torch.nn.Parameter else set())
            elif type(item) is torch.ScriptObject and "PackedParams" in item._type().name():
                self.packed.append(item)
        self.on_meta = [tensor for tensor in self.on_meta if id(tensor) not in offloaded]

    def _add(self, tensors: Iterable[Any], kind: set[Extent]) -> None:
        torch = self._torch
        for tensor in tensors:
            if tensor is None or torch.nn.parameter.is_lazy(tensor):
                continue
            if hasattr(type(tensor), "__tensor_flatten__"):  # as torchao's quantized weights have
                self._add((getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]), kind)
            elif type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
                continue
            elif tensor.is_meta:
                self.on_meta.append(tensor)
            elif _is_dense(torch, tensor) and (extent := extent_of(tensor))[2]:
                self.tensors.setdefault(extent, []).append(tensor)
                kind.add(extent)

    def name_of(self, tensors: list[Any]) -> str:
        """For an error. They share a storage."""
        names = [self.names[id(tensor)] for tensor in tensors if id(tensor) in self.names]
        return names[0] if names else f"a tensor of the shape {tuple(tensors[0].shape)}"


def _is_dense(torch: Any, tensor: Any) -> bool:
    is_strided = tensor.layout is torch.strided and not tensor.is_nested
    return is_strided and bool(tensor.is_cpu or tensor.is_cuda)


def extent_of(tensor: Any) -> Extent:
    storage = tensor.untyped_storage()
    place = weight_file.place_of(storage) or (str(tensor.device), storage.data_ptr())
    return *place, storage.nbytes()


def list_storages(replica: Any) -> list[Extent]:
    """Runs on another thread, beside whatever call is under way."""
    inventory = Inventory(replica)
    unpacked = (Inventory(each.__getstate__()).tensors for each in inventory.packed)
    packed_bytes = sum(size for extents in unpacked for _, _, size in extents)
    return [*inventory.tensors, (f"packed in {context.index}", 0, packed_bytes)]
