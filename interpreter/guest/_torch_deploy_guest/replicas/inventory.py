"""Finds the tensors of a replica, and where their memory lies."""

import collections
import gc
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from _torch_deploy_wire import context, storages

from _torch_deploy_guest.replicas.live_objects import is_dense, live_modules_and_tensors
from _torch_deploy_guest.replicas.mappings import Extent, MappedFiles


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
        self.tensors: dict[Any, list[Any]] = {}
        self._parameters: set[Any] = set()
        self._buffers: set[Any] = set()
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
                if "_modules" not in vars(item):  # Another thread has only begun to make it.
                    continue
                prefix = prefixes.setdefault(id(item), "")
                for name, child in list(item._modules.items()):
                    prefixes.setdefault(id(child), f"{prefix}{name}.")
                parameters, buffers = dict(item._parameters.items()), dict(item._buffers.items())
                for name, value in (parameters | buffers | vars(item)).items():
                    self.names.setdefault(id(value), prefix + name)
                    if "_hf_hook" in vars(item):  # accelerate brings its tensors in for each call.
                        offloaded.add(id(value))
                self._add(parameters.values(), self._parameters)
                self._add(buffers.values(), self._buffers)
            elif issubclass(type(item), torch.Tensor):
                self._add([item], self._parameters if type(item) is torch.nn.Parameter else set())
            elif type(item) is torch.ScriptObject and "PackedParams" in item._type().name():
                self.packed.append(item)
        self.on_meta = [tensor for tensor in self.on_meta if id(tensor) not in offloaded]

    def _add(self, tensors: Iterable[Any], kind: set[Any]) -> None:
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
            elif is_dense(tensor) and (storage := tensor.untyped_storage()).nbytes():
                self.tensors.setdefault(storage, []).append(tensor)
                kind.add(storage)

    def weights(self) -> list[Any]:
        """The storages that only parameters lie on. Replicas write to their buffers."""
        shareable = self._parameters - self._buffers
        return [storage for storage in self.tensors if storage in shareable]

    def name_of(self, tensors: list[Any]) -> str:
        """For a message. They share a storage."""
        names = [self.names[id(tensor)] for tensor in tensors if id(tensor) in self.names]
        return names[0] if names else f"a tensor of the shape {tuple(tensors[0].shape)}"


def list_storages(replica: Any) -> list[Extent]:
    """Runs on another thread, beside whatever call is under way."""
    inventory, files, extents = Inventory(replica), MappedFiles(), list[Extent]()
    for storage in inventory.tensors:
        memory = storages.address_of(storage), storage.nbytes()
        is_on_cpu = storage.device.type == "cpu"
        extents += files.extents_of(*memory) if is_on_cpu else [(str(storage.device), *memory)]
    unpacked = (Inventory(each.__getstate__()).tensors for each in inventory.packed)
    packed_bytes = sum(storage.nbytes() for found in unpacked for storage in found)
    return [*extents, (f"packed in {context.index}", 0, packed_bytes)]
