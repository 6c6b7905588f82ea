"""How an interpreter looks to multiprocessing, and to the Python programs that it starts."""

import contextlib
import functools
import os
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from _torch_deploy_guest.boot.around_import import around_import

_pid = os.getpid()
_host = os.getppid()

# Linux names the host as the parent of a program that an interpreter starts. A child that watches
# for its parent's end would take that for it.
_CORRECT_GETPPID = f"""
import os, posix
def getppid(real=os.getppid):
    return {_pid} if (parent := real()) == {_host} else parent
os.getppid = posix.getppid = getppid
"""


def is_in_host() -> bool:
    """False in a forked child."""
    return os.getpid() == _pid


def join(number: int) -> None:
    around_import("multiprocessing.process", functools.partial(_naming_process, number))
    around_import("multiprocessing.spawn", _correcting_getppid)
    around_import("torch._inductor.compile_worker.subproc_pool", _naming_host_as_parent)


@contextlib.contextmanager
def _naming_process(number: int, process: Any) -> Iterator[None]:
    """As the worker of a ProcessPoolExecutor that spawns."""
    yield
    current = process.current_process()
    current.name, current._identity = f"SpawnProcess-{number}", (number,)
    never_ready = os.eventfd(0)
    process._parent_process = process._ParentProcess("MainProcess", _host, never_ready)


class _Correction:
    def __reduce__(self) -> tuple[Any, ...]:
        return exec, (_CORRECT_GETPPID, {})


@contextlib.contextmanager
def _correcting_getppid(spawn: Any) -> Iterator[None]:
    yield
    describe = spawn.get_preparation_data
    spawn.get_preparation_data = lambda name: {**describe(name), "getppid": _Correction()}


class _OsOfHost(ModuleType):
    def __getattr__(self, name: str) -> Any:
        return getattr(os, "getppid" if name == "getpid" and is_in_host() else name)


@contextlib.contextmanager
def _naming_host_as_parent(subproc_pool: Any) -> Iterator[None]:
    """torch.compile's worker exits unless its getppid() is the pid on its command line."""
    yield
    subproc_pool.os = _OsOfHost("os")
