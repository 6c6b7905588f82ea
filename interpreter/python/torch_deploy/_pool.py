"""The pool of interpreters."""

from __future__ import annotations

import concurrent.futures
import itertools
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import FunctionType, TracebackType
from typing import Any, Literal

from _torch_deploy_wire import chunks, lost_changes, main_module, parentage

from torch_deploy._core import native, relaying
from torch_deploy._future import Future
from torch_deploy._lease import Lease
from torch_deploy._lifetime import Owner
from torch_deploy._mapping import check_count, map_in_order
from torch_deploy._messages import pack
from torch_deploy._objects import Handle, Replicated, as_args
from torch_deploy._records import LogRecord, Stats

_ANY_INTERPRETER = -1
_NOT_GIVEN: Any = object()


def _listed(items: Any) -> list[Any]:
    """One name, path or device is a list of one."""
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


def _indexes(interpreters: Iterable[int]) -> list[int]:
    indexes = list(interpreters) if isinstance(interpreters, Iterable) else []
    if not indexes or not all(isinstance(each, int) and abs(each) < 2**31 for each in indexes):
        raise ValueError(
            f"interpreters must be a list of indexes, such as [0, 1]: {interpreters!r}"
        )
    return indexes


def _import_path() -> tuple[list[str], list[str]]:
    """What this process has before its standard library, and after it."""
    stdlib = os.path.dirname(os.__file__)
    position = sys.path.index(stdlib) if stdlib in sys.path else len(sys.path)

    def usable(entries: list[str]) -> list[str]:
        paths = [os.path.abspath(entry) for entry in entries]
        own = (stdlib, os.path.join(stdlib, "lib-dynload"))
        return [path for path in paths if os.path.exists(path) and path not in own]

    return usable(sys.path[:position]), usable(sys.path[position:])


def _name_of(function: object) -> str | None:
    """The "module:name" of a function at the top level of a module."""
    if type(function) is not FunctionType:
        return None
    module, name = function.__module__, function.__qualname__
    if getattr(sys.modules.get(module), name, None) is not function:
        return None
    if module != "__main__":
        return f"{module}:{name}"
    return f"{main_module.GUEST_NAME}:{name}" if main_module.describe() else None


def _size_from(interpreters: int | None, max_workers: int | None) -> int:
    if interpreters is not _NOT_GIVEN and max_workers is not _NOT_GIVEN:
        raise TypeError("max_workers is another name for interpreters. Give one of them.")
    name, size = "interpreters", 1 if interpreters is _NOT_GIVEN else interpreters
    if max_workers is not _NOT_GIVEN:
        name, size = "max_workers", max_workers
    if size is None:
        return len(os.sched_getaffinity(0))
    check_count(name, size)
    return size


class Pool(concurrent.futures.Executor):
    """A pool of interpreters in this process, each with its own GIL and the same import path.

    Args:
        interpreters: how many to start. The default is 1, and None means one for each processor.
            Each has one thread, which runs all its calls.
        max_workers: another name for `interpreters`, as in ProcessPoolExecutor.
        initializer: a function that each interpreter calls first, including those that join later.
        initargs: the initializer's arguments.
        stuck_after: replaces an interpreter that is still busy this many seconds after a deadline
            or a cancellation.
        devices: devices such as "cuda:1", assigned to the interpreters round-robin. The default is
            "cuda:0" if the build supports GPUs and the machine has one, and otherwise "cpu".
        intra_op_threads: torch.set_num_threads in each interpreter. 0 keeps torch's default.
        inference_mode: runs calls, but not factories, under torch.inference_mode().
        queue_limit: how many calls may wait for an interpreter. Further calls raise QueueFull.
        python_paths: folders to put first in the interpreters' sys.path.
        shared_libraries: shell patterns for more native libraries that all interpreters share.
        log_sink: a function that gets each interpreter's log records from INFO up, as LogRecords.
            It runs on a thread of its own.
        cudnn_attention: lets torch choose cuDNN's attention. It is off by default, because it
            blocks the other interpreters' kernel launches.
        cuda_connections: the value for CUDA_DEVICE_MAX_CONNECTIONS, from 1 to 32. It applies only
            if the variable is unset and this pool is the first to use CUDA. 0 keeps CUDA's default
            of 8.
        save_memory: saves memory in each interpreter, by not importing torch.export,
            torch.distributions and the Python kernels for meta tensors until code names them or
            traces a model. Until then, an operator with no C++ kernel for "meta" raises. To avoid
            that, import torch._meta_registrations.
        mp_context: must be None, as a pool starts no processes.
        max_tasks_per_child: replaces an interpreter after it has run this many calls.
    """

    def __init__(
        self,
        interpreters: int | None = _NOT_GIVEN,
        *,
        max_workers: int | None = _NOT_GIVEN,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        stuck_after: float | None = None,
        devices: str | Iterable[Any] = (),
        intra_op_threads: int = 1,
        inference_mode: bool = False,
        queue_limit: int | None = None,
        python_paths: Iterable[str | os.PathLike[str]] = (),
        shared_libraries: Iterable[str] = (),
        log_sink: Callable[[LogRecord], object] | None = None,
        cudnn_attention: bool = False,
        cuda_connections: int = 32,
        save_memory: bool = False,
        mp_context: None = None,
        max_tasks_per_child: int | None = None,
    ) -> None:
        size = _size_from(interpreters, max_workers)
        if mp_context is not None:
            raise ValueError("mp_context is not supported: a Pool starts no processes. Omit it.")
        if max_tasks_per_child is not None:
            check_count("max_tasks_per_child", max_tasks_per_child)
        if initializer is not None and not callable(initializer):
            raise TypeError(f"initializer must be callable, and is {initializer!r}")
        if stuck_after is not None and not (
            isinstance(stuck_after, int | float) and stuck_after > 0
        ):
            raise ValueError(f"stuck_after must be a number of seconds over 0: {stuck_after!r}")
        if queue_limit is not None and queue_limit < 0:
            raise ValueError("queue_limit must not be negative. Use None for no limit.")
        folders, sites = _import_path()

        def open_core(log_token: int) -> native.Pool:
            return native.Pool.open(
                size,
                [str(device) for device in _listed(devices)],
                intra_op_threads,
                inference_mode,
                queue_limit,
                [os.fsencode(folder) for folder in (*_listed(python_paths), *folders)],
                [os.fsencode(folder) for folder in sites],
                _listed(shared_libraries),
                log_token,
                cudnn_attention,
                cuda_connections,
                save_memory,
                stuck_after,
                max_tasks_per_child and min(max_tasks_per_child, 1 << 62),
                subprocess._args_from_interpreter_flags(),  # type: ignore[attr-defined]
            )

        self._owner = Owner(open_core, log_sink)
        self._core = self._owner.core
        self._unnamed = self._core.named("")
        self._importable: dict[object, Handle] = {}
        adopt = self._core.named("_torch_deploy_guest.boot.session:adopt_host")
        try:
            relaying(
                adopt.initialize, pack((main_module.describe(), sys.argv, parentage.describe()))
            )
            if initializer is not None:
                checked = lost_changes.refusing(initializer)
                relaying(self._unnamed.initialize, pack(tuple(initargs), None, checked))
        except Exception:
            self.close()
            raise

    @property
    def size(self) -> int:
        """The number of interpreters."""
        return self._core.size()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        """Calls `fn` in a free interpreter, and returns a Future."""
        is_function = type(fn) is FunctionType
        if not (handle := is_function and self._importable.get(fn)):
            handle = fn if isinstance(fn, Handle) else self.lookup(fn)
            if is_function and handle._function is None:
                self._importable[fn] = handle
        return Future(handle._begin(args, kwargs), handle)

    def map(
        self,
        fn: Callable[..., Any],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[Any]:
        """Yields the results of `fn` for the items, in order. If the queue is full, it waits.

        Each call takes `chunksize` items. With `buffersize`, at most that many calls run ahead of
        your loop, so the iterables may be endless.
        """
        check_count("chunksize", chunksize)
        items = zip(*iterables, strict=False)
        if chunksize == 1:
            submit = (fn if isinstance(fn, Handle) else self.lookup(fn)).submit
            return map_in_order(self._core, lambda args: submit(*args), items, timeout, buffersize)
        call_each = self.lookup(chunks.call_each)
        if isinstance(fn, Handle):
            raise ValueError("chunksize is for functions. To join a model's calls, use batched().")
        parts = iter(lambda: list(itertools.islice(items, chunksize)), [])
        results = map_in_order(
            self._core, lambda part: call_each.submit(fn, part), parts, timeout, buffersize
        )
        return (result for part in results for result in part)

    def lookup(self, name: str | Callable[..., Any]) -> Replicated:
        """Refers to "package.module:name", or to a function, in every interpreter.

        It raises if there is no such name. If no interpreter is free to check that, the first call
        raises instead.
        """
        if not isinstance(name, str):
            if known_as := _name_of(name):  # quicker than a pickle of it with each call
                return Replicated(self._owner, self._core.named(known_as))
            return Replicated(self._owner, self._unnamed, name)
        target = self._core.named(name)
        relaying(target.check_name)
        return Replicated(self._owner, target)

    def replicate(
        self,
        factory: str | Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        share: Literal["parameters"] | None = None,
        cuda_graphs: bool = False,
        concurrency: int = 1,
        interpreters: Iterable[int] | None = None,
    ) -> Replicated:
        """Calls the factory in every interpreter, and returns a Replicated for the results.

        If the factory fails in any interpreter, this raises and no replica is kept.

        Args:
            factory: a function or class, or its name as "package.module:name".
            args: the factory's positional arguments.
            kwargs: the factory's keyword arguments.
            share: with "parameters", the factories run one after another, and parameters with equal
                bytes become one copy. A replica that writes to one gets its own copy.
            cuda_graphs: on a GPU, the outermost torch.nn.Modules of each replica replay their
                forward as CUDA graphs.
            concurrency: how many of the object's streams and coroutines may be under way at once in
                one interpreter. Plain calls run between their steps.
            interpreters: the indexes of the interpreters that hold the object. By default all do.
        """
        check_count("concurrency", concurrency)
        if share not in (None, "parameters"):
            raise ValueError(f'Unknown share {share!r}. Choose "parameters" or None.')
        places = [] if interpreters is None else _indexes(interpreters)
        name, function = (factory, None) if isinstance(factory, str) else ("", factory)
        arguments = pack(as_args(args), kwargs, function)
        options = share is not None, cuda_graphs, min(concurrency, 1 << 30), places
        return Replicated(self._owner, relaying(self._core.replicate, name, arguments, *options))

    def acquire(self, timeout: float | None = None) -> Lease:
        """Waits for a free interpreter, and returns a Lease that reserves it."""
        return self._acquire(_ANY_INTERPRETER, timeout)

    def acquire_at(self, index: int, timeout: float | None = None) -> Lease:
        """Like `acquire`, for the interpreter with this index."""
        self._core.check_index(index)
        return self._acquire(index, timeout)

    def _acquire(self, index: int, timeout: float | None) -> Lease:
        lease = native.Lease(self._core)
        try:
            native.wait_directly([lease.acquire(index, (timeout, None, 0))])
        except BaseException:
            lease.end()
            raise
        return Lease(self._owner, lease)

    def try_acquire(self) -> Lease | None:
        """Like `acquire`, but returns None if no interpreter is free now."""
        lease = native.Lease(self._core)
        return Lease(self._owner, lease) if lease.try_acquire() else None

    def stats(self) -> Stats:
        """Returns the pool's Stats."""
        return Stats(**self._core.stats())

    def stacks(self) -> list[str]:
        """Each interpreter's Python stack, even while it is stuck. An idle one's is empty."""
        return [stack.decode(errors="replace") for stack in self._core.stacks()]

    def resize(self, interpreters: int) -> None:
        """Adds or removes interpreters. If it raises, the size is unchanged.

        New ones get a replica of every object. Those with the highest indexes leave, once their
        calls, leases and streams have ended.
        """
        check_count("interpreters", interpreters)
        relaying(self._core.resize, interpreters)

    def restart(self) -> None:
        """Replaces every interpreter, with no failed call. If it raises, nothing has changed.

        The new ones load the code as it is on disk, and run the initializer, the factories and the
        updates. Then all new calls go to them, and this returns. The old ones end after their
        calls, leases and streams.
        """
        relaying(self._core.restart)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuses new calls. `cancel_futures` cancels those that have not begun."""
        if cancel_futures:
            self._core.cancel_calls("waiting")
        self._core.begin_close()
        if wait:
            self._owner.close()

    def close(self, timeout: float | None = None) -> None:
        """Refuses new calls, ends leases and streams, and waits for the calls already made.

        After `timeout` seconds it cancels those that are left, and returns.
        """
        if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
            raise ValueError(f"timeout must be a number of seconds, 0 or more: {timeout!r}")
        self._owner.close(timeout)

    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc_val: BaseException | None,
        exc_tb: TracebackType | None,
    ) -> None:
        if exc_type is KeyboardInterrupt:
            self._core.abandon()
        self.close()
