"""createMovable's pickles. Storages stay out of them, and packaged code is named by its package."""

import io
import operator
import pickle
from types import FunctionType
from typing import Any

import torch
from _torch_deploy_wire.storages import as_bytes

# Each PackageImporter, by the number that the host gave its package.
Packages = dict[int, Any]


def importer_of(packages: Packages, number: int) -> Any:
    if number not in packages:
        raise LookupError(
            "The object comes from a package that this interpreter has not opened. Use it in an"
            " interpreter of the manager that loaded the package."
        )
    return packages[number]


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, packages: Packages) -> None:
        super().__init__(file)
        self._numbers = {importer.id(): number for number, importer in packages.items()}
        self._places: dict[int, int] = {}
        self.storages: list[Any] = []

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        if isinstance(value, torch.TypedStorage):
            return "storage", self._place_of(value._untyped_storage), value.dtype
        if isinstance(value, torch.UntypedStorage):
            return "storage", self._place_of(value), None
        if isinstance(value, type | FunctionType) and "<locals>" not in value.__qualname__:
            # Its module's name starts with <torch_package_N>, and N differs between interpreters.
            package, _, module = (value.__module__ or "").partition(".")
            if package in self._numbers:
                return "packaged", self._numbers[package], module, value.__qualname__
        return None

    def _place_of(self, storage: Any) -> int:
        if storage._cdata not in self._places:
            self._places[storage._cdata] = len(self.storages)
            self.storages.append(as_bytes(storage))
        return self._places[storage._cdata]


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, storages: list[Any], packages: Packages) -> None:
        super().__init__(io.BytesIO(data))
        self._storages = storages
        self._packages = packages

    def persistent_load(self, reference: tuple[Any, ...]) -> Any:
        if reference[0] == "packaged":
            _, number, module, name = reference
            importer = importer_of(self._packages, number)
            return operator.attrgetter(name)(importer.import_module(module))
        _, place, dtype = reference
        storage = self._storages[place].untyped_storage()
        if dtype is None:
            return storage
        return torch.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def dumps(value: Any, packages: Packages) -> tuple[bytes, list[Any]]:
    """Returns the pickle, and its storages as tensors of bytes."""
    file = io.BytesIO()
    pickler = _Pickler(file, packages)
    pickler.dump(value)
    return file.getvalue(), pickler.storages


def loads(data: bytes, storages: list[Any], packages: Packages) -> Any:
    return _Unpickler(data, storages, packages).load()
