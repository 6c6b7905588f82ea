"""Lets interpreters load together, but one at a time where memory is short. Triton's do too.

Each holds its own copy of the weights until it has loaded and shared them. So once half of the
memory that was free has gone, an interpreter pauses until it has the turn, which is a file lock.
"""

import ctypes
import errno
import fcntl
import functools
import os
import re
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch_deploy

# Asking the GPU takes a lock of the driver's, which the loads need too.
_POLL_SECONDS = 0.2
# An interpreter that takes less than this in that time may be waiting for another, and gives way.
_PROGRESS_BYTES, _STALL_SECONDS = 16 << 20, 5
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# By the controller's name, which is empty in version 2: the limit, and what counts against it.
_CGROUP_FILES = {
    "": ("memory.max", ("anon", "shmem")),
    "memory": ("memory.limit_in_bytes", ("total_rss", "total_shmem")),
}


class NotEnoughMemory(Exception):
    """Memory went faster than it was watched. A load that takes turns from the start may fit."""


class LoadTurns:
    """A context manager around one interpreter's load."""

    def __init__(self, lock: str, share: Callable[[], object], *, from_the_start: bool) -> None:
        """`lock` is a path that all who load together can open.

        `share` is called only to free memory for the next in turn. Otherwise that is left to the
        caller, which may have more urgent work.
        """
        self._path, self._share, self._from_the_start = lock, share, from_the_start
        self._is_done = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="load turns", daemon=True)
        self._has_turn = self._was_short = False
        self._hook: Any = None

    def __enter__(self) -> None:
        self._lock, self._at_first = os.open(self._path, os.O_RDONLY), free_memory()
        self._watcher.start()
        if self._from_the_start and (modules := sys.modules.get("torch.nn.modules.module")):
            # The imports before the first model can still run together.
            self._hook = modules.register_module_parameter_registration_hook(self._on_parameter)
        elif self._from_the_start:
            self._wait_for_turn()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._is_done.set()
        self._watcher.join()
        if self._hook:
            self._hook.remove()
        try:
            if not self._from_the_start and self._has_run_out(error):
                raise NotEnoughMemory from error
            if self._has_turn and not error:
                self._share()
        finally:
            fcntl.flock(self._lock, fcntl.LOCK_UN)  # A forked child may have the descriptor too.
            os.close(self._lock)

    def _has_run_out(self, error: BaseException | None) -> bool:
        """Also if the app has caught the error, since it may then have settled for the CPU."""
        if (cuda := _cuda()) and cuda.memory_stats(torch_deploy.current_device()).get("num_ooms"):
            return True
        says_so = isinstance(error, MemoryError) or "out of memory" in str(error)
        return error is not None and (says_so or self._was_short or self._is_short(free_memory()))

    def _on_parameter(self, *_: object) -> None:
        if not self._was_short:
            self._was_short = True
            self._wait_for_turn()

    def _is_short(self, free: dict[str, int]) -> bool:
        return any(2 * size < self._at_first.setdefault(name, size) for name, size in free.items())

    def _wait_for_turn(self) -> None:
        """A call through PyDLL keeps the GIL, so all the interpreter's threads wait."""
        while ctypes.PyDLL(None, use_errno=True).flock(self._lock, fcntl.LOCK_EX):
            if (number := ctypes.get_errno()) != errno.EINTR:
                raise OSError(number, os.strerror(number), self._path)
        self._has_turn = True

    def _watch(self) -> None:
        lowest: dict[str, int] = {}
        progress_at = 0.0
        while not self._is_done.wait(_POLL_SECONDS):
            free = free_memory()
            if not self._has_turn:
                lowest = {}
                if self._is_short(free):
                    self._was_short = True
                    self._wait_for_turn()
                continue
            for name, size in free.items():
                if name not in lowest or size < lowest[name] - _PROGRESS_BYTES:
                    lowest[name], progress_at = size, time.monotonic()
            if time.monotonic() > progress_at + _STALL_SECONDS:
                self._has_turn = False
                fcntl.flock(self._lock, fcntl.LOCK_UN)


def _cuda() -> Any:
    """torch.cuda, if this interpreter has a GPU and uses it."""
    cuda = sys.modules.get("torch.cuda")
    has_gpu = str(torch_deploy.current_device()).startswith("cuda")
    return cuda if has_gpu and getattr(cuda, "is_initialized", bool)() else None


def free_memory() -> dict[str, int]:
    """In bytes, by kind. The page cache counts as free."""
    free = {"host": _fields(Path("/proc/meminfo"))["MemAvailable"] << 10}
    for folder, limit, fields in _limits():
        used = _fields(folder / "memory.stat")
        free[str(folder)] = limit - sum(used.get(name, 0) for name in fields)
    if cuda := _cuda():
        free["gpu"] = cuda.mem_get_info(torch_deploy.current_device())[0]
    return free


def _fields(file: Path) -> dict[str, int]:
    return {name: int(size) for name, size in re.findall(r"(?m)^(\w+):? +(\d+)", file.read_text())}


@functools.cache
def _limits() -> list[tuple[Path, int, tuple[str, ...]]]:
    """The cgroups that limit this process's memory, each with the fields that count against it."""
    found: list[tuple[Path, int, tuple[str, ...]]] = []
    for controller, path in re.findall(r"(?m)^\d+:(memory|):/(.*)", _OWN_CGROUPS.read_text()):
        file, fields = _CGROUP_FILES[controller]
        for folder in (_CGROUPS / controller / each for each in (path, *Path(path).parents)):
            limit = (folder / file).read_text().strip() if os.access(folder / file, os.R_OK) else ""
            if limit.isdecimal():
                found.append((folder, int(limit), fields))
    return found
