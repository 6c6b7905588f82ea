"""The pool of interpreters."""

from __future__ import annotations

import concurrent.futures
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FunctionType, TracebackType
from typing import Any, Literal

from _torch_deploy_wire import main_module, parentage

from torch_deploy._core import native, relaying
from torch_deploy._future import Future
from torch_deploy._lease import Lease
from torch_deploy._lifetime import Owner
from torch_deploy._messages import pack
from torch_deploy._objects import Handle, Replicated, as_args
from torch_deploy._records import LogRecord, Stats

_ANY_INTERPRETER = -1


def _listed(items: Any) -> list[Any]:
    """One name, path or device is a list of one."""
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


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


class Pool(concurrent.futures.Executor):
    """Interpreters in this process, each with its own GIL. They inherit its import path.

    Args:
        interpreters: how many.
        devices: such as "cuda:1", dealt to the interpreters in turn. By default "cuda:0" if the
            build and the machine have one, and otherwise "cpu".
        intra_op_threads: torch.set_num_threads in each. 0 leaves torch's own choice.
        inference_mode: runs calls, but not factories, under torch.inference_mode().
        queue_limit: how many calls may wait. One more raises QueueFull.
        python_paths: folders to put first in the interpreters' sys.path.
        shared_libraries: shell patterns for more native libraries that all of them share.
        log_sink: gets the records of their logging module, from INFO up, on another thread.
        cudnn_attention: lets torch choose cuDNN's attention, in which they wait for each other.
        cuda_connections: CUDA_DEVICE_MAX_CONNECTIONS, 1 to 32, if this pool is what starts CUDA
            and the variable is unset. 0 leaves CUDA's own 8.
        save_memory: imports the parts of torch that only tracing needs when they are first used.
    """

    def __init__(
        self,
        interpreters: int = 1,
        *,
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
    ) -> None:
        if queue_limit is not None and queue_limit < 0:
            raise ValueError("queue_limit must not be negative. Use None for no limit.")
        folders, sites = _import_path()

        def open_core(log_token: int) -> native.Pool:
            return native.Pool.open(
                interpreters,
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
                subprocess._args_from_interpreter_flags(),  # type: ignore[attr-defined]
            )

        self._owner = Owner(open_core, log_sink)
        self._core = self._owner.core
        self._unnamed = self._core.named("")
        adopt = self._core.named("_torch_deploy_guest.boot.session:adopt_host")
        description = pack((main_module.describe(), sys.argv, parentage.describe()))
        adopting = [adopt.control(description, index) for index in range(self.size)]
        relaying(native.wait_directly, adopting)

    @property
    def size(self) -> int:
        return self._core.size()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        """Calls `fn` in a free interpreter. As for a process pool, it travels by name."""
        if isinstance(fn, Handle):
            return fn.submit(*args, **kwargs)
        return self.lookup(fn).submit(*args, **kwargs)

    def lookup(self, name: str | Callable[..., Any]) -> Replicated:
        """What every interpreter has as "package.module:name", or a function of this process.

        A name that leads nowhere is an error here or, while no interpreter is free to look, at the
        first call.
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
    ) -> Replicated:
        """Calls the factory in every interpreter, and keeps the results, or none if one fails.

        With share="parameters" the factories run one after another, and parameters with equal
        bytes become one copy. A write to one stays private on the CPU, and is an error on a GPU.
        With cuda_graphs, on a GPU, the outermost torch.nn.Modules of each replica replay their
        forward as CUDA graphs.
        """
        if share not in (None, "parameters"):
            raise ValueError(f'Unknown share {share!r}. Choose "parameters" or None.')
        name, function = (factory, None) if isinstance(factory, str) else ("", factory)
        arguments = pack(as_args(args), kwargs, function)
        target = relaying(self._core.replicate, name, arguments, share is not None, cuda_graphs)
        return Replicated(self._owner, target)

    def acquire(self, timeout: float | None = None) -> Lease:
        """Waits for any interpreter, and keeps it until the lease ends."""
        return self._acquire(_ANY_INTERPRETER, timeout)

    def acquire_at(self, index: int, timeout: float | None = None) -> Lease:
        self._core.check_index(index)
        return self._acquire(index, timeout)

    def _acquire(self, index: int, timeout: float | None) -> Lease:
        lease = native.Lease(self._core)
        try:
            native.wait_directly([lease.acquire(index, native.CallOptions(timeout, None))])
        except BaseException:
            lease.end()
            raise
        return Lease(self._owner, lease)

    def try_acquire(self) -> Lease | None:
        """None if no interpreter is free now."""
        lease = native.Lease(self._core)
        return Lease(self._owner, lease) if lease.try_acquire() else None

    def stats(self) -> Stats:
        return Stats(**self._core.stats())

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuses new calls. `cancel_futures` cancels those that have not begun."""
        if cancel_futures:
            self._core.cancel_calls("waiting")
        self._core.begin_close()
        if wait:
            self._owner.close()

    def close(self) -> None:
        """Refuses new calls, ends leases and streams, and waits for the calls already made."""
        self.shutdown()

    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc_val: BaseException | None,
        exc_tb: TracebackType | None,
    ) -> None:
        if exc_type is KeyboardInterrupt:
            self._core.cancel_calls("all")
            self._core.abandon()
        self.close()
