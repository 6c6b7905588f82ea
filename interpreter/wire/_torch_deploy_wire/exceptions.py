"""An exception on its way from an interpreter to another Python."""

import builtins
import io
import pickle
from typing import Any

from _torch_deploy_wire import by_value, pickling
from _torch_deploy_wire.errors import GuestError, GuestTraceback


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return by_value.reduce_borrowed_class(value) if isinstance(value, type) else NotImplemented


def dumps(error: BaseException) -> bytes | None:
    try:
        _Pickler(file := io.BytesIO()).dump(error)
        return file.getvalue()
    except BaseException:
        return None


def _rebuild(name: str, message: str, pickled: bytes | None) -> object:
    try:
        if pickled:
            return pickling.load(io.BytesIO(pickled), [])
        kind = getattr(builtins, name)
        return kind(message) if issubclass(kind, BaseException) else None
    except Exception:
        return None


def loads(name: str, message: str, traceback: str, pickled: bytes | None) -> BaseException:
    """The exception as its own type or, if that cannot be rebuilt here, as a GuestError."""
    error = _rebuild(name, message, pickled)
    # These two would end the caller, who only made a call.
    if not isinstance(error, BaseException) or isinstance(error, SystemExit | KeyboardInterrupt):
        error = GuestError(name, message)
    if traceback:  # Not by assignment, which a frozen dataclass refuses.
        vars(BaseException)["__cause__"].__set__(error, GuestTraceback("\n" + traceback))
    return error
