"""Objects that live in interpreters: handles and replicas."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

from _torch_deploy_wire import lost_changes
from _torch_deploy_wire.pickling import Reference
from _torch_deploy_wire.sizes import measure_call
from _torch_deploy_wire.tensors import Message

from torch_deploy._batches import Key, Pad, check_options
from torch_deploy._core import native, relaying
from torch_deploy._future import Future
from torch_deploy._lifetime import Owner
from torch_deploy._mapping import map_in_order
from torch_deploy._messages import pack, unpack_arguments, unpack_result
from torch_deploy._records import Histogram, MemoryUse, ObjectStats
from torch_deploy._stream import Stream


class Handle(Reference):
    """An object that stays in its interpreter. Calls to it, or with it, run there."""

    def __init__(
        self, owner: Owner, target: native.Target, function: Callable[..., Any] | None = None
    ) -> None:
        self._owner = owner
        self._target = target
        # If set, the target has no name, and this travels with each call.
        self._function = function
        self._options: native.CallOptions = None, None, 0
        self._cuda_stream: Any = None
        # Set if the queue needs the size of each call: the arguments that are likely to hold rows.
        self._measured_keys: list[Key] | None = None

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

    def _pack(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Message:
        return pack(args, kwargs, self._function, self._cuda_stream)

    def _begin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> native.Task:
        message, keys = pack(args, kwargs, self._function, self._cuda_stream), self._measured_keys
        rows, length = (0, 0) if keys is None else measure_call(keys, args, kwargs)
        return native.call(self._target, message, self._options, rows, length)

    def _read(self, task: native.Task) -> Any:
        return unpack_result(task.result(), lambda target: Handle(self._owner, target))

    def _wait_for(self, task: native.Task) -> Any:
        relaying(native.wait_directly, [task])
        return self._read(task)

    def attr(self, name: str) -> Self:
        """Refers to an attribute, such as "config.num_labels". It is looked up at each use."""
        self._check_is_not_function("attr()")
        return self._at(self._target.attribute(name))

    def with_options(
        self, *, timeout: float | None = None, cuda_stream: Any = None, priority: int | None = None
    ) -> Self:
        """The same object, with options for each call to it.

        After `timeout` seconds a call raises TimeoutError, whether it is waiting or running.
        With a `cuda_stream`, results are ordered on that stream rather than waited for.
        Among the calls that wait, those with a higher `priority` go first. The default is 0.
        """
        priority = self._options[2] if priority is None else priority
        if not isinstance(priority, int) or abs(priority) >= 2**31:
            raise ValueError(f"priority must be a whole number of 32 bits at most: {priority!r}")
        changed = self._at(self._target)
        stream = changed._cuda_stream = self._cuda_stream if cuda_stream is None else cuda_stream
        timeout = self._options[0] if timeout is None else timeout
        changed._options = timeout, getattr(stream, "cuda_stream", stream), priority
        return changed

    def get(self) -> Any:
        """Fetches the object from its interpreter. One that cannot be pickled gives a Handle."""
        self._check_is_not_function("get()")
        return self._wait_for(self._target.get(pack(), self._options))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Calls it, and waits for the result. The host's GIL is free meanwhile."""
        return self._wait_for(self._begin(args, kwargs))

    def submit(self, /, *args: Any, **kwargs: Any) -> Future:
        """Calls it, and returns a Future without waiting. May raise QueueFull or PoolClosed."""
        return Future(self._begin(args, kwargs), self)

    def map(
        self, items: Iterable[Any], *, timeout: float | None = None, buffersize: int | None = None
    ) -> Iterator[Any]:
        """Calls it with each item, and yields the results in order, like Pool.map."""
        return map_in_order(self._owner.core, self.submit, iter(items), timeout, buffersize)

    def stream(self, /, *args: Any, **kwargs: Any) -> Stream:
        """Calls it, and iterates over the result. A timeout is for the whole stream."""
        stream = native.Stream(self._target, self._pack(args, kwargs), pack(), self._options)
        return Stream(stream, self)


class _Resolved(Reference):
    """An object that has been among a factory's arguments."""

    def __init__(self, target: native.Target, path: str) -> None:
        self._fields = target, path

    def _reference(self) -> tuple[Any, str]:
        return self._fields


class Replicated(Handle):
    """An object with a replica in each interpreter. A call goes to a free interpreter."""

    _is_batched = False

    def _reference(self) -> tuple[Any, str]:
        if self._is_batched or self._options != (None, None, 0):
            raise TypeError(
                "it would arrive as a plain replica, and lose its batching and options."
                " Pass its client() instead"
            )
        return super()._reference()

    def client(self) -> Handle:
        """Returns an object through which code in an interpreter can call this one.

        Pass it to a factory or a call. It has `__call__`, `submit`, `stream` and `attr`. Its calls
        go through the pool, with this object's batching, timeout and priority. After a reload, they
        reach the new replicas. If you pass the object itself, the code gets its own interpreter's
        replica instead.
        """
        self._check_is_not_function("client()")
        timeout, _, priority = self._options
        return Handle(self._owner, self._target.client(timeout, priority))

    def call_all(self, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Calls every replica, as for a warm-up. Results are in the order of the interpreters.

        An interpreter that joins later does not repeat the call, so make changes with `update`. If
        the call returns None or raises, it may have changed the replicas, and the pool refuses to
        add or replace an interpreter until you reload or restart. Methods that change a torch
        module, such as `eval`, always count as updates.
        With a Pad and cuda_graphs, it captures the graph of every bucket up to this call's length.
        """
        return self._broadcast(self._target.call_all, self._pack(args, kwargs))

    def update(self, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Changes every replica. Unlike with call_all, an interpreter that joins later repeats it.

        Each replica gets a copy of the arguments, even of lent ones. All replicas see the pool's
        updates and call_alls in the same order.
        """
        arguments = pack(args, kwargs, lost_changes.refusing(self._function), self._cuda_stream)
        return self._broadcast(self._target.update, arguments)

    def _broadcast(self, send: Callable[..., list[native.Task]], arguments: Message) -> list[Any]:
        function = self._function
        name = getattr(function, "__qualname__", type(function).__name__) if function else ""
        return [self._read(task) for task in relaying(send, arguments, self._options, name)]

    def batched(
        self,
        max_batch: int = 8,
        max_wait: float = 0.002,
        *,
        max_rows: int | None = None,
        batch_args: Iterable[Key] | Key | None = None,
        retry_alone: bool = False,
        pad: Pad | None = None,
    ) -> Self:
        """Calls through the returned object are joined, and each caller gets its own rows back.

        It is for a function that treats its rows independently. Tensors and arrays are joined along
        their first dimension, and lists end to end.

        Args:
            max_batch: the most calls in one batch.
            max_wait: how many seconds the first call of a batch waits for others, if an interpreter
                is idle.
            max_rows: the most rows in one batch. A single call with more rows runs alone.
            batch_args: the arguments that hold rows, by name or position. The others are options,
                and calls whose options differ run apart. By default every tensor and array holds
                rows, or else the only list.
            retry_alone: if a batch raises, runs each call again alone. Otherwise they all fail.
            pad: lets calls of different lengths share a batch. To check the padding, a few calls
                also run alone, so the function must be safe to repeat.
        """
        keys = check_options(max_rows, batch_args, pad)
        padding = native.Pad(pad.fill, pad.side == "left", pad.trim) if pad else None
        batched = self._at(
            self._target.batched(max(max_batch, 0), max_wait, keys, retry_alone, max_rows, padding)
        )
        batched._is_batched = True
        batched._measured_keys = [*(pad.fill if pad else ()), *keys] if pad or max_rows else None
        return batched

    def reload(
        self, args: tuple[Any, ...] | None = None, kwargs: Mapping[str, Any] | None = None
    ) -> None:
        """Runs the factory again while the old replicas serve. Then new calls go to the new ones.
        If it fails, the old ones stay. `args` and each keyword keep their earlier values unless you
        give new ones. Earlier updates are not repeated, and modules are not imported again. To load
        new code, use Pool.restart.
        """
        arguments = None
        if args is not None or kwargs:
            old = self._target.factory_arguments()
            factory, old_args, old_kwargs = unpack_arguments(
                old, lambda at, path: _Resolved(old[2][at], path)
            )
            args = old_args if args is None else as_args(args)
            arguments = pack(args, {**old_kwargs, **(kwargs or {})}, factory)
            del old, old_args, old_kwargs, args  # They may be the old weights.
        if warning := relaying(self._target.reload, arguments):
            warnings.warn(warning, RuntimeWarning, stacklevel=2)

    def stats(self) -> ObjectStats:
        """Statistics of the calls to it and to its attributes. A reload does not reset them."""
        calls, failed, *histograms = self._target.stats()
        return ObjectStats(calls, failed, *(Histogram(*fields) for fields in histograms))

    def memory(self) -> MemoryUse:
        """How much of its tensors' memory is shared."""
        return MemoryUse(*relaying(self._target.memory))

    def close(self) -> None:
        """Makes later calls fail, and frees the replicas once the last call has ended."""
        self._target.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def as_args(args: object) -> tuple[Any, ...]:
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple, such as (path,), and not a {type(args).__name__}")
    return tuple(args)
