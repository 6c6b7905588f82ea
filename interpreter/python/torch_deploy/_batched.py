"""The decorator that joins the calls of an app's workers."""

from __future__ import annotations

import concurrent.futures
import functools
import inspect
from collections.abc import Callable, Generator, Iterable
from typing import Any, Generic, ParamSpec, Protocol, TypeVar

from torch_deploy._batches import Key, Pad, check_options

P = ParamSpec("P")
T = TypeVar("T")
_SECONDS_IN_A_DAY = 24 * 3600


class Server(Protocol):
    """What `torch-deploy serve` does for the batched functions of one interpreter."""

    def add(self, function: BatchedFunction[..., Any]) -> None: ...

    def client_of(self, function: BatchedFunction[..., Any]) -> Any:
        """What has `__call__` and `submit` for it, or None if it is to run where it is called."""


server: Server | None = None


class _Finished(concurrent.futures.Future[Any]):
    def __await__(self) -> Generator[Any, None, Any]:
        yield from ()
        return self.result()


class BatchedFunction(Generic[P, T]):
    """What the decorator `batched` makes of a function."""

    __wrapped__: Callable[P, T]
    __qualname__: str

    def __init__(self, function: Callable[P, T], options: dict[str, Any]) -> None:
        _check_function(function)
        functools.update_wrapper(self, function)
        self._name, self._options = f"{self.__module__}:{self.__qualname__}", options
        if server:
            server.add(self)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls it, and waits for this call's rows of the result. It is for a plain `def`."""
        client = server and server.client_of(self)
        return (client or self.__wrapped__)(*args, **kwargs)

    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        """Calls it, and returns a future: await that in `async def`, or else take its `result()`.

        Cancelling the future withdraws the call. Where the function simply runs, it has done so
        when this returns.
        """
        if client := server and server.client_of(self):
            return client.submit(*args, **kwargs)
        future = _Finished()
        try:
            future.set_result(self.__wrapped__(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future

    def __repr__(self) -> str:
        return f"<batched function {self._name}>"

    def __reduce__(self) -> str:
        return self.__qualname__


def _check_function(function: Any) -> None:
    """Everywhere, so that the app's own tests find what `serve` would refuse."""
    name = getattr(function, "__qualname__", None)
    inner = inspect.unwrap(function)
    if isinstance(function, BatchedFunction):
        raise TypeError(f"{name} is batched already.")
    if not inspect.isfunction(inner) or not name or not name.isidentifier():
        raise TypeError(
            f"@torch_deploy.batched needs a function that is defined at the top level of a module,"
            f" and {name or repr(function)} is not one. Other interpreters must find it by its"
            " name, which rules out a nested function, a lambda, a method and a model. Call that"
            " from a function at the top level."
        )
    kinds = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    if any(is_kind(each) for is_kind in kinds for each in (function, inner)):
        raise TypeError(
            f"@torch_deploy.batched needs a plain `def` that returns its rows, and {name} is"
            f" `async def` or a generator. An `async def` endpoint can `await {name}.submit(...)`."
        )


def batched(
    max_batch: int = 8,
    max_wait: float = 0.002,
    *,
    max_rows: int | None = None,
    batch_args: Iterable[Key] | Key | None = None,
    retry_alone: bool = False,
    pad: Pad | None = None,
) -> Callable[[Callable[P, T]], BatchedFunction[P, T]]:
    """A decorator for a function at the top level of a module, which treats its rows independently.

    Under `torch-deploy serve`, the calls of all the workers of a process are joined, and each
    caller gets its own rows back. Anywhere else the function simply runs. The options are those of
    `Replicated.batched`.
    """
    if callable(max_batch):  # It is the function, as the decorator has no brackets.
        return batched()(max_batch)
    if not isinstance(max_batch, int) or not 0 < max_batch < 2**63:
        raise ValueError(f"max_batch must be a whole number from 1 up: {max_batch!r}")
    if not isinstance(max_wait, int | float) or not 0 <= max_wait <= _SECONDS_IN_A_DAY:
        raise ValueError(f"max_wait must be a number of seconds from 0 to a day: {max_wait!r}")
    options = {
        "max_batch": max_batch,
        "max_wait": max_wait,
        "max_rows": max_rows,
        "batch_args": check_options(max_rows, batch_args, pad) or None,
        "retry_alone": bool(retry_alone),
        "pad": pad,
    }
    return lambda function: BatchedFunction(function, options)
