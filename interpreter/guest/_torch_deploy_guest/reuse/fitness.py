"""Whether what has to stay in this interpreter is what a new one would load for a pool."""

import contextlib
import functools
import os
import sys
from typing import Any

from _torch_deploy_guest.reuse import lasting, origins

_at_start: set[str] = set()
# What the last pool opened with. Only the host's count: a pool's code would set its own again.
_variables: dict[bytes, bytes] = {}
_paths: list[str] = []
# Those that torch.ops.load_library has loaded, with the sys.path of the time.
_libraries: dict[origins.Stamp, list[str]] = {}
_has_set_interop_threads = False


class Unfit(Exception):
    """The pool then takes another interpreter."""


def note_start() -> None:
    _at_start.update(sys.modules)


def note_pool() -> None:
    _paths[:] = sys.path
    _variables.clear()
    _variables.update(os.environb)


def note_libraries() -> None:
    with contextlib.suppress(KeyError, AttributeError):
        installed = tuple(f"/{name}/" for name in lasting.packages if name in lasting.stamps)
        for path in sys.modules["torch"].ops.loaded_libraries:
            if not any(part in path for part in installed):
                _libraries.setdefault(origins.stamp_of(path), _paths[:])


def watch_interop_threads(torch: Any) -> None:
    """torch lets a process set their number once."""
    set_number = torch.set_num_interop_threads

    @functools.wraps(set_number)
    def set_and_note(number: int, /) -> None:
        global _has_set_interop_threads
        _has_set_interop_threads = True
        set_number(number)

    torch.set_num_interop_threads = set_and_note


def check(variables: dict[bytes, bytes]) -> None:
    """With the pool's sys.path in place."""
    if _has_set_interop_threads:
        raise Unfit("torch's inter-op threads are set for good")
    for stamp, paths in _libraries.items():
        if origins.stamp_of(stamp[0]) != stamp or paths != sys.path:
            raise Unfit(f"{stamp[0]} has registered operators")
    for name, stamp in lasting.stamps.items():
        if origins.stamp_of(stamp[0]) != stamp:
            raise Unfit(f"{stamp[0]} has changed")
        if "." not in name or name.partition(".")[0] not in lasting.packages:
            found = origins.find(name)
            if not found or not _is_same_file(found.origin or "", stamp[0]):
                raise Unfit(f"{name} is no longer {stamp[0]}")
    _check_not_shadowed()
    _check_variables(variables)


def _is_same_file(first: str, second: str) -> bool:
    return first == second or os.path.realpath(first) == os.path.realpath(second)


def _check_not_shadowed() -> None:
    """A folder of the pool may have a module with the name of one in the standard library."""
    folders = sys.path[: sys.path.index(sys._stdlib_dir)]  # type: ignore[attr-defined]
    names = {n.partition(".")[0] for f in folders if os.path.isdir(f) for n in os.listdir(f)}
    for name in names & lasting.packages - _at_start - lasting.stamps.keys():
        found = origins.find(name)
        if found and found.origin and not origins.is_in_runtime(found):
            raise Unfit(f"{found.origin} comes before the standard library")


def _check_variables(variables: dict[bytes, bytes]) -> None:
    """Packages read their own as they are imported, as torch does TORCH_LOGS."""
    names = [name.upper() for name in lasting.packages if name in lasting.stamps]
    prefixes = tuple(os.fsencode(start + name) for name in names for start in ("", "PY"))
    for name, _ in variables.items() ^ _variables.items():
        if name.startswith(prefixes):
            raise Unfit(f"{name!r} has changed")
