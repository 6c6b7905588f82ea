"""What session.cc and manager.cc call in an interpreter."""

import importlib
import inspect
import os
import sys
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch
from _torch_deploy_guest.calls.value_codec import MAX_DEPTH
from _torch_deploy_guest.replicas.inventory import Inventory
from _torch_deploy_guest.replicas.memory import free_memory
from _torch_deploy_wire import context
from _torch_deploy_wire.lending import lend
from _torch_deploy_wire.storages import as_bytes, steps_to_exchange
from _torch_deploy_wire.tensors import can_cross

from _torch_deploy_multipy import movable
from _torch_deploy_multipy.registered_modules import RegisteredModules

# c10::ScalarType numbers these from 0. An IValue holds a dtype as that number.
_DTYPES = (
    "uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool"
    " qint8 quint8 qint32 bfloat16"
)
_SCALAR_TYPES = {getattr(torch, name): number for number, name in enumerate(_DTYPES.split())}


def _lent(value: Any, depth: int) -> Any:
    if depth < MAX_DEPTH and isinstance(value, Mapping):
        return {key: _lent(item, depth + 1) for key, item in value.items()}
    if depth < MAX_DEPTH and isinstance(value, list | tuple):
        items = [_lent(item, depth + 1) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return lend(value) if can_cross(value) else value


class Box:
    """An Obj. In a box, even a number or a list stays here and keeps its identity."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def call_for_value(self, mode: str | None, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if mode is None:
            return self.value(*args, **kwargs)
        with getattr(torch, mode)():
            return self.value(*args, **kwargs)

    def call(self, mode: str | None, args: list[Any], kwargs: dict[str, Any]) -> "Box":
        return Box(self.call_for_value(mode, args, kwargs))

    def lent(self) -> Any:
        """As in torch::deploy, the tensors of an IValue have the memory of the object's."""
        return _lent(self.value, 0)

    def attribute(self, name: str) -> "Box":
        return Box(getattr(self.value, name))

    def has(self, name: str) -> bool:
        return hasattr(self.value, name)


class Bridge:
    """An Interpreter. It is dropped when its pool closes, and a later pool gets another."""

    box = Box
    make_complex = complex
    make_device = torch.device

    def __init__(self, extra_paths: list[str]) -> None:
        sys.path += extra_paths
        torch.version.interp = context.index
        self._packages: dict[int, Any] = {}
        modules = RegisteredModules()
        self.register_module = modules.add
        weakref.finalize(self, modules.remove_all)

    def find(self, module: str, name: str) -> Box:
        return Box(getattr(importlib.import_module(module), name))

    def take_apart(self, value: Any) -> tuple[Any, ...]:
        """For what an IValue can hold, and a Value cannot."""
        if isinstance(value, torch.device):
            return "device", str(value)
        if isinstance(value, torch.dtype) and value in _SCALAR_TYPES:
            return "dtype", _SCALAR_TYPES[value]
        if isinstance(value, complex):
            return "complex", value.real, value.imag
        raise TypeError(
            f"An IValue cannot hold this {type(value).__name__}. Keep it as an Obj, or convert it"
            " to dense tensors, 64-bit numbers, strings, or containers of those."
        )

    def open_package(self, number: int, path: bytes) -> None:
        from torch.package import PackageImporter

        os.stat(os.fsdecode(path))  # for a clearer error than torch's
        self._packages[number] = PackageImporter(os.fsdecode(path))

    def package(self, number: int) -> Box:
        return Box(movable.importer_of(self._packages, number))

    def load_first(self, package: int, module: str, file: str) -> tuple[Box, list[Any]]:
        """Returns a replica, and the storages of its parameters."""
        replica = self.package(package).value.load_pickle(module, file)
        return Box(replica), [lend(as_bytes(each)) for each in Inventory(replica).weights()]

    def load_another(self, package: int, module: str, file: str, storages: list[Any]) -> Box:
        """As in torch::deploy, its parameters then have the very memory of the first replica's."""
        replica = self.package(package).value.load_pickle(module, file)
        for ours, theirs in zip(Inventory(replica).weights(), storages, strict=False):
            if ours.device == theirs.device and as_bytes(ours).equal(theirs):
                for step in steps_to_exchange(ours, theirs.untyped_storage()):
                    step()
                theirs.set_()  # It has got our copy, which can go.
        free_memory()
        return Box(replica)

    def pickle(self, value: Any) -> tuple[bytes, list[Any]]:
        data, storages = movable.dumps(value, self._packages)
        return data, list(map(lend, storages))

    def unpickle(self, data: bytes, storages: list[Any]) -> Box:
        return Box(movable.loads(data, storages, self._packages))


def argument_names(function: Callable[..., Any]) -> list[str] | None:
    return list(inspect.signature(function).parameters) or None
