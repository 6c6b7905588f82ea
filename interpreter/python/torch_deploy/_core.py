"""The native module. Inside an interpreter there is none, and using it says so."""

import concurrent.futures
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn, ParamSpec, TypeVar

from _torch_deploy_wire import context, exceptions
from _torch_deploy_wire.errors import InterpreterLost, PoolBroken, PoolClosed, PoolError, QueueFull

__all__ = ["GuestFailure", "native", "relaying"]

P = ParamSpec("P")
T = TypeVar("T")


class GuestFailure(Exception):
    """How the native module raises an interpreter's exception: as the fields to rebuild it from."""


def relaying(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Calls a native function that may raise a GuestFailure, and raises what that stands for."""
    try:
        return function(*args, **kwargs)
    except GuestFailure as failure:
        fields = failure.args
    raise exceptions.loads(*fields)


class _Absent:
    def __getattr__(self, name: str) -> NoReturn:
        raise PoolError(
            "An interpreter cannot open a pool. If it was importing your main module, put the"
            ' code that opens the pool under `if __name__ == "__main__":`.'
        )


if TYPE_CHECKING or context.index is None:
    import torch_deploy._native as native

    native.set_error_types(
        {
            "": GuestFailure,
            "CancelledError": concurrent.futures.CancelledError,
            "Deadlock": PoolError,
            "InterpreterLost": InterpreterLost,
            "InvalidArgument": ValueError,
            "PoolBroken": PoolBroken,
            "PoolClosed": PoolClosed,
            "QueueFull": QueueFull,
            "SetupError": PoolError,
            "TimeoutError": TimeoutError,
        }
    )
else:
    native = _Absent()
