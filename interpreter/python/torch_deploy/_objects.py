"""Objects that live in interpreters: handles, replicas and streams."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

from _torch_deploy_wire.pickling import Reference

from torch_deploy._core import native
from torch_deploy._future import Future
from torch_deploy._messages import pack, result_of
from torch_deploy._records import MemoryUse

if TYPE_CHECKING:
    from torch_deploy._pool import Pool


class Handle(Reference):
    """An object that stays in its interpreter. Calls to it, or with it, run there."""

    def __init__(
        self, pool: Pool, target: native.Target, function: Callable[..., Any] | None = None
    ) -> None:
        self._pool = pool  # stays open for as long as this lives
        self._target = target
        # If set, the target is operator.call, and this travels with each call.
        self._function = function
        self._timeout: float | None = None
        self._cuda_stream: int | None = None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._function or self._target.path or 'object'}>"

    def _reference(self) -> tuple[Any, str]:
        self._check_is_not_function("passing it as an argument")
        return self._target, self._target.path

    def _check_is_not_function(self, action: str) -> None:
        if self._function is not None:
            raise TypeError(
                f'{self!r} can only be called. Look it up as "module:name" for {action}'
            )

    def _at(self, target: native.Target) -> Self:
        moved = object.__new__(type(self))
        vars(moved).update(vars(self), _target=target)
        return moved

    def _options(self) -> native.CallOptions:
        return native.CallOptions(self._timeout, self._cuda_stream)

    def _read(self, task: native.Task) -> Any:
        return result_of(task, lambda target: Handle(self._pool, target))

    def attr(self, name: str) -> Self:
        """An attribute, which may have dots. It is looked up at each use."""
        self._check_is_not_function("attr()")
        return self._at(self._target.attribute(name))

    def with_options(self, *, timeout: float | None = None, cuda_stream: Any = None) -> Self:
        """The same object, with options for each call to it.

        After `timeout` seconds a call raises TimeoutError, whether it is waiting or running.
        With a `cuda_stream`, results are ordered on that stream rather than waited for.
        """
        changed = self._at(self._target)
        if timeout is not None:
            changed._timeout = timeout
        if cuda_stream is not None:
            changed._cuda_stream = getattr(cuda_stream, "cuda_stream", cuda_stream)
        return changed

    def get(self) -> Any:
        """The object itself, if it can cross."""
        self._check_is_not_function("get()")
        return self._read(self._target.get(pack(), self._options()))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._read(self._target.call(pack(args, kwargs, self._function), self._options()))

    def submit(self, /, *args: Any, **kwargs: Any) -> Future:
        """Calls it without waiting. Raises QueueFull and PoolClosed at once."""
        task = self._target.call(pack(args, kwargs, self._function), self._options())
        return self._pool._track(Future(task, self._read))

    def stream(self, /, *args: Any, **kwargs: Any) -> Stream:
        """Calls it, and iterates over the result. A timeout is for the whole stream."""
        arguments = pack(args, kwargs, self._function)
        return Stream(native.Stream(self._target, arguments, pack(), self._options()), self._read)


class Replicated(Handle):
    """An object that every interpreter has. A call goes to a free one."""

    _factory: Callable[..., Any] | None = None

    def call_all(self, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Calls every replica, as for a warm-up. Results are in the order of the interpreters."""
        tasks = self._target.call_all(pack(args, kwargs, self._function), self._options())
        for task in tasks:
            task.begin_waiting()
        return [self._read(task) for task in tasks]

    def batched(self, max_batch: int = 8, max_wait: float = 0.002) -> Self:
        """Calls through the returned object are joined, `max_batch` at most, after `max_wait`
        seconds at most: tensors along their first dimension, lists end to end. Each caller gets
        its own rows or its own error."""
        return self._at(self._target.batched(max(max_batch, 0), max_wait))

    def reload(
        self, args: tuple[Any, ...] | None = None, kwargs: Mapping[str, Any] | None = None
    ) -> None:
        """Runs the factory again, with the same or with new arguments, while the old replicas
        serve. Then new calls go to the new ones. If it fails, the old ones stay."""
        is_same = args is None and kwargs is None
        self._target.reload(None if is_same else pack(as_args(args or ()), kwargs, self._factory))

    def memory(self) -> MemoryUse:
        return MemoryUse(*self._target.memory())

    def close(self) -> None:
        """Later calls fail. The memory goes back once the last call has ended."""
        self._target.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def as_args(args: object) -> tuple[Any, ...]:
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple, such as (path,), and not a {type(args).__name__}")
    return tuple(args)


class Stream:
    """The items of an iterator, for `for` or `async for`. Each is computed when it is asked for.

    It keeps its interpreter to itself until it ends, fails, or is closed or dropped.
    """

    def __init__(self, stream: native.Stream, read: Callable[[native.Task], Any]) -> None:
        self._stream = stream
        self._read = read
        self._opening: native.Task | None = stream.opening()

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        item = ()
        try:
            if self._opening:
                self._read(self._opening)
                self._opening = None
            if task := self._stream.next():
                item = self._read(task)
        finally:
            if not item:
                self.close()
        return _only(item, StopIteration)

    async def __anext__(self) -> Any:
        item = ()
        try:
            if self._opening:
                await Future(self._opening, self._read)
                self._opening = None
            if task := self._stream.next():
                item = await Future(task, self._read)
        finally:
            if not item:
                self.close()
        return _only(item, StopAsyncIteration)

    def close(self) -> None:
        """Interrupts the item under way, and runs the generator's `finally` blocks."""
        self._opening = None
        self._stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _only(item: tuple[Any, ...], end: type[Exception]) -> Any:
    if not item:
        raise end
    return item[0]
