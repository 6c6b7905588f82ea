"""Values between two Pythons: pickle, with tensors and handles beside it and not in it."""

import builtins
import io
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from _torch_deploy_wire import main_module
from _torch_deploy_wire.errors import GuestError, GuestTraceback
from _torch_deploy_wire.tensors import is_plain

Encoded = tuple[bytes, list[Any], list[Any]]
_CONTAINERS = (list, tuple, dict)


class Reference:
    """Stands for an object that stays in an interpreter."""

    def _reference(self) -> tuple[Any, str]:
        """Returns the object for the message's table, and the path from it."""
        raise NotImplementedError


class _Kept(Reference):
    def __init__(self, value: Any) -> None:
        self._value = value

    def _reference(self) -> tuple[Any, str]:
        return self._value, ""


def _tensor_at(index: int) -> Any:
    """Marks a place in a pickle. _Unpickler puts a function of its own there."""
    raise pickle.UnpicklingError("This pickle refers to the tensors of a call.")


def _object_at(index: int, path: str) -> Any:
    """As _tensor_at."""
    raise pickle.UnpicklingError("This pickle refers to the objects of a call.")


def _is_model(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.tensors: list[Any] = []
        self.objects: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        # A subclass, such as Parameter, rebuilds itself around a plain tensor.
        if is_plain(value):
            self.tensors.append(value)
            return _tensor_at, (len(self.tensors) - 1,)
        if isinstance(value, Reference):
            target, path = value._reference()
            self.objects.append(target)
            return _object_at, (len(self.objects) - 1, path)
        if _is_model(value):
            raise TypeError(
                "an unpickled model skips its constructor, and may silently misbehave."
                " Build it in the interpreters, with replicate()"
            )
        if getattr(value, "__module__", None) == "__main__":
            main_module.check_importable()
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    tensors: list[Any]
    object_at: Callable[[int, str], Any]

    def find_class(self, module: str, name: str) -> Any:
        if module == __name__ and name == "_tensor_at":
            return self.tensors.__getitem__
        if module == __name__ and name == "_object_at":
            return self.object_at
        if module in main_module.NAMES:
            return main_module.find(name)
        return super().find_class(module, name)


def _pickle(value: Any) -> Encoded:
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(value)
    return file.getvalue(), pickler.tensors, pickler.objects


def _problem_with(value: Any) -> Exception | None:
    try:
        _pickle(value)
    except Exception as error:
        return error
    return None


def _parts(place: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        yield from ((f"{place}[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"{place}[{index}]", item) for index, item in enumerate(value))
    elif not callable(value) and not _is_model(value):
        yield from ((f"{place}.{k}", item) for k, item in getattr(value, "__dict__", {}).items())


def _locate(parts: list[tuple[str, Any]], seen: set[int]) -> TypeError | None:
    for place, value in parts:
        if id(value) not in seen and (problem := _problem_with(value)):
            seen.add(id(value))
            is_too_deep = isinstance(problem, RecursionError)
            inner = None if is_too_deep else _locate(list(_parts(place, value)), seen)
            return inner or TypeError(f"{place}, a {type(value).__name__}, cannot cross: {problem}")
    return None


def dumps(value: Any, parts: list[tuple[str, Any]]) -> Encoded:
    """`parts` names what `value` is made of, for the error that says which cannot cross."""
    try:
        return _pickle(value)
    except Exception as error:
        raise _locate(parts, set()) or error from None


def _with_handles(value: Any, open_containers: set[int]) -> Any:
    if not _problem_with(value):
        return value
    if type(value) not in _CONTAINERS or id(value) in open_containers:
        return _Kept(value)
    within = open_containers | {id(value)}
    if isinstance(value, dict):
        return {key: _with_handles(item, within) for key, item in value.items()}
    return type(value)(_with_handles(item, within) for item in value)


def dumps_result(value: Any) -> Encoded:
    """What cannot be pickled stays in the interpreter, and the host gets a handle."""
    try:
        return _pickle(value)
    except Exception:
        return _pickle(_with_handles(value, set()))


def loads(
    data: bytes, tensors: list[Any], object_at: Callable[[int, str], Any] = _object_at
) -> Any:
    unpickler = _Unpickler(io.BytesIO(data))
    unpickler.tensors, unpickler.object_at = tensors, object_at
    return unpickler.load()


def dumps_exception(error: BaseException) -> bytes | None:
    try:
        return pickle.dumps(error)
    except Exception:
        return None


def _builtin_exception(name: str) -> type[Exception]:
    found: type[Exception] = getattr(builtins, name)
    if not issubclass(found, Exception):
        raise TypeError(name)
    return found


def load_exception(name: str, message: str, traceback: str, pickled: bytes | None) -> BaseException:
    """The exception as its own type or, if that cannot be rebuilt here, as a GuestError."""
    try:
        error = loads(pickled, []) if pickled else _builtin_exception(name)(message)
    except Exception:
        error = None
    # SystemExit and its kind would end the caller, who only made a call.
    raised = error if isinstance(error, Exception) else GuestError(name, message)
    raised.__cause__ = GuestTraceback("\n" + traceback)
    return raised
