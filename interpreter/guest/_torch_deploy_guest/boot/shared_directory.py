"""Imported where unshare is forbidden, so that the working directory and umask are the host's."""

import errno
import functools
import operator
import os
import posix
import sys
from typing import Any

from _torch_deploy_guest.boot import family, refusals

_CAUSE = (
    "this system forbids unshare(CLONE_FS), so interpreters share the host's {}. Allow that call in"
    " the container's seccomp profile, or {}"
)
_EVENTS_THAT_USE_THE_UMASK = {
    "os.exec",
    "os.mkdir",
    "os.posix_spawn",
    "os.system",
    "sqlite3.connect",
    "subprocess.Popen",
}

_set_umask = os.umask
# What os.umask() was given, while that is not the host's.
_wanted_umask: int | None = None


@functools.wraps(_set_umask)
def _umask(mask: int, /) -> int:
    """Programs read the umask by setting it twice. So only the use of another is refused."""
    global _wanted_umask
    if not family.is_in_host():
        return _set_umask(mask)
    with open("/proc/self/status", "rb") as status:
        hosts = int(status.read().partition(b"\nUmask:")[2].split()[0], 8)
    previous = hosts if _wanted_umask is None else _wanted_umask
    mask = operator.index(mask) & 0o777
    _wanted_umask = None if mask == hosts else mask
    _watch_new_files()
    return previous


@functools.cache
def _watch_new_files() -> None:
    sys.addaudithook(_refuse_new_files)


def _refuse_new_files(event: str, args: tuple[Any, ...]) -> None:
    if _wanted_umask is None:
        return
    if event in _EVENTS_THAT_USE_THE_UMASK or (event == "open" and args[2] & os.O_CREAT):
        cause = _CAUSE.format("umask", "use os.chmod")
        raise PermissionError(errno.EPERM, f"Cannot apply the umask {_wanted_umask:03o}: {cause}")


def _apply_umask_in_child() -> None:
    global _wanted_umask
    if _wanted_umask is not None:
        _set_umask(_wanted_umask)
    _wanted_umask = None


for _name in ("chdir", "fchdir"):
    _cause = _CAUSE.format("working directory", "use absolute paths")
    refusals.name_the_cause([os, posix], _name, f"Cannot change the directory: {_cause}")
os.umask = posix.umask = _umask
os.register_at_fork(after_in_child=_apply_umask_in_child)
