"""Finds the tensors of a replica, and merges its parameters with other replicas'."""

import collections
import gc
import logging
import sys
import types
from collections.abc import Iterator
from typing import Any

from _torch_deploy_wire.storages import as_bytes
from _torch_deploy_wire.tensors import can_cross

from _torch_deploy_guest.replicas.memory import free_memory
from _torch_deploy_guest.torch_patches import graph_capture

# A storage's device, first address and size.
Extent = tuple[str, int, int]
_WORTH_FREEING = 16 << 20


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
        else:
            pending += gc.get_referents(item)


def _extent(tensor: Any) -> Extent:
    storage = tensor.untyped_storage()
    return str(tensor.device), storage.data_ptr(), storage.nbytes()


class _Inventory:
    def __init__(self, replica: Any) -> None:
        self.tensors: dict[Extent, list[Any]] = {}
        self.parameters: set[Extent] = set()
        self.buffers: set[Extent] = set()
        torch = sys.modules.get("torch")
        if torch is None:
            return
        for item in walk(replica):
            if issubclass(type(item), torch.nn.Module):
                self._add(list(item._parameters.values()), self.parameters)
                self._add(list(item._buffers.values()), self.buffers)
            elif issubclass(type(item), torch.Tensor):
                self._add([item], self.parameters if type(item) is torch.nn.Parameter else set())

    def _add(self, tensors: Any, kind: set[Extent]) -> None:
        for tensor in filter(can_cross, tensors):
            if (extent := _extent(tensor))[2]:
                self.tensors.setdefault(extent, []).append(tensor)
                kind.add(extent)


def _are_equal(torch: Any, ours: Any, theirs: Any) -> bool:
    # In pieces: on a GPU, each comparison takes as much memory again.
    pieces = zip(ours.split(1 << 24), theirs.split(1 << 24), strict=True)
    return all(torch.equal(*pair) for pair in pieces)


def merge_parameters(replica: Any, offered: list[Any]) -> list[Any]:
    """Moves parameters onto the offered storages that have the same bytes.

    Storages travel as tensors of bytes. Returns those that had no match, for later replicas.
    """
    if graph_capture.has_captured:
        logging.getLogger("torch_deploy").warning(
            "The parameters are not shared: the factory captured a CUDA graph, which holds their"
            " addresses. Capture in a later call, or use torch_deploy.shared."
        )
        return []
    inventory = _Inventory(replica)
    size = sum(extent[2] for extent in inventory.parameters)
    unmatched = _merge(inventory, offered)
    # A collection takes a tenth of a second, and the replicas take their turns one by one.
    if size - sum(storage.numel() for storage in unmatched) >= _WORTH_FREEING:
        free_memory()
    return unmatched


def _merge(inventory: _Inventory, offered: list[Any]) -> list[Any]:
    torch = sys.modules.get("torch")
    candidates = collections.defaultdict(list)
    for storage in offered:
        candidates[str(storage.device), storage.numel()].append(storage)
    unmatched = []
    for extent in list(inventory.tensors):
        tensors = inventory.tensors.pop(extent)
        if torch is None or extent not in inventory.parameters or extent in inventory.buffers:
            continue
        ours, similar = as_bytes(tensors[0].untyped_storage()), candidates[extent[0], extent[2]]
        match = next((i for i, each in enumerate(similar) if _are_equal(torch, ours, each)), None)
        if match is None:
            unmatched.append(ours)
            continue
        # Each storage is taken once, so that equal parameters do not become tied.
        storage = similar.pop(match).untyped_storage()
        for tensor in tensors:
            with torch.inference_mode(tensor.is_inference()), torch.no_grad():
                tensor.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
    return unmatched


def list_storages(replica: Any) -> list[Extent]:
    """Runs on another thread, beside whatever call is under way."""
    return list(_Inventory(replica).tensors)
