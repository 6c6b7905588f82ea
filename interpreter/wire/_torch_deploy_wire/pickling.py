"""Values between two Pythons: pickle, with tensors and handles beside it and not in it."""

import io
import pickle
import sys
from collections.abc import Callable, Container
from types import FunctionType
from typing import Any

from _torch_deploy_wire import by_value, context, main_module, process_objects, storages
from _torch_deploy_wire.parcel import Parcel, Passing
from _torch_deploy_wire.tensors import is_plain, is_torch

ObjectAt = Callable[[int, str], Any]


class Reference:
    """Stands for an object that stays in an interpreter."""

    def _reference(self) -> tuple[Any, str]:
        """Returns the object for the message's table, and the path from it."""
        raise NotImplementedError


def _part_at(index: int) -> Any:
    """Marks a place in a pickle. _Unpickler puts a function of its own there."""
    raise pickle.UnpicklingError("This pickle refers to the tensors of a call.")


def _object_at(index: int, path: str) -> Any:
    """As _part_at."""
    raise pickle.UnpicklingError("This pickle refers to the objects of a call.")


def _storage_of(as_bytes: Any, dtype: Any) -> Any:
    typed = sys.modules["torch"].TypedStorage
    return typed(wrap_storage=as_bytes.untyped_storage(), dtype=dtype, _internal=True)


def _requiring_gradient(tensor: Any) -> Any:
    return tensor.requires_grad_()


class Pickler(pickle.Pickler):
    """The objects whose ids are in `staying` become handles."""

    reducer: by_value.Reducer | None = None

    def __init__(self, file: io.BytesIO, parcel: Parcel, staying: Container[int] = ()) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.objects: list[Any] = []
        self._parcel = parcel
        self._staying = staying

    def reducer_override(self, value: Any) -> Any:
        if is_plain(value):
            return _part_at, (self._parcel.add(value),)
        if id(value) in self._staying:
            return self._refer_to(value, "")
        if issubclass(type(value), Reference):
            return self._refer_to(*value._reference())
        if isinstance(value, FunctionType | type):
            if context.index is not None:
                return by_value.reduce_borrowed_class(value)
            if not self.reducer and not by_value.is_importable(value):
                self.reducer = by_value.Reducer()
        if self.reducer and (reduced := self.reducer.reduce(value)) is not NotImplemented:
            return reduced
        if type(value) is getattr(sys.modules.get("numpy"), "ndarray", None):
            writable = value if value.flags.writeable else value.copy(order="A")
            return writable.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        if process_objects.is_process_object(value):
            return process_objects.reduce(value)
        torch = sys.modules.get("torch")
        if torch is None:
            return NotImplemented
        if isinstance(value, torch.nn.Module):
            raise TypeError(
                "an unpickled model skips its constructor, and may silently misbehave."
                " Build it in the interpreters, with replicate()"
            )
        if isinstance(value, torch.TypedStorage):
            return self._reduce_storage(value._untyped_storage, value.dtype)
        if isinstance(
            value, torch.UntypedStorage
        ):  # As torch.load does, and its rebuilders expect.
            return self._reduce_storage(value, torch.uint8)
        return self._reduce_tensor(value) if is_torch(value) else NotImplemented

    def _refer_to(self, target: Any, path: str) -> Any:
        self.objects.append(target)
        return _object_at, (len(self.objects) - 1, path)

    def _reduce_storage(self, storage: Any, dtype: Any) -> Any:
        if storage.device.type not in ("cpu", "cuda"):
            return NotImplemented
        return _storage_of, (storages.as_bytes(storage), dtype)

    def _reduce_tensor(self, tensor: Any) -> Any:
        """torch takes most of them apart itself, down to plain tensors and storages."""
        parcel = self._parcel
        parcel.has_history |= not tensor.is_leaf
        parcel.has_trained_leaf |= tensor.is_leaf and tensor.requires_grad
        is_bare = type(tensor) is sys.modules["torch"].Tensor and not vars(tensor)
        if is_bare and tensor.is_leaf and tensor.requires_grad:
            return _requiring_gradient, (tensor.detach(),)
        if tensor.is_leaf and parcel.passing is not Passing.COPY_ELEMENTS:
            return NotImplemented
        twin = tensor.detach()
        if parcel.passing is Passing.COPY_ELEMENTS:
            twin = twin.clone()
        if type(twin) is not type(tensor):
            twin = twin.as_subclass(type(tensor))
        vars(twin).update(vars(tensor))
        return twin.__reduce_ex__(pickle.HIGHEST_PROTOCOL)


class _Unpickler(pickle.Unpickler):
    parts: list[Any]
    object_at: ObjectAt

    def find_class(self, module: str, name: str) -> Any:
        if module == __name__ and name == "_part_at":
            return self.parts.__getitem__
        if module == __name__ and name == "_object_at":
            return self.object_at
        if module in main_module.NAMES:
            return main_module.find(name)
        return super().find_class(module, name)


def dumps(value: Any, parcel: Parcel, staying: Container[int] = ()) -> tuple[bytes, list[Any]]:
    """Returns the pickle and the objects that it refers to. Its tensors are added to `parcel`."""
    file = io.BytesIO()
    pickler = Pickler(file, parcel, staying)
    pickler.dump(value)
    return file.getvalue(), pickler.objects


def load(file: io.BytesIO, parts: list[Any], object_at: ObjectAt = _object_at) -> Any:
    unpickler = _Unpickler(file)
    unpickler.parts, unpickler.object_at = parts, object_at
    return unpickler.load()
