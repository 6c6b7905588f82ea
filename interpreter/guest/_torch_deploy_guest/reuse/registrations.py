"""Hooks and timers that Python has no way to list or to remove. Those of a pool end with it."""

import _signal
import atexit
import codecs
import contextlib
import functools
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

from _torch_deploy_guest.reuse import lasting

Hook = Callable[..., Any]

exit_handlers: list["functools.partial[Any]"] = []
_until_closed = contextlib.ExitStack()
# The seconds that each was last set to, and its interval.
_timers: dict[int, tuple[float, float]] = {}


def watch() -> None:
    """Once, before anything has imported these functions by name."""
    for module, name, replacement in (
        (atexit, "register", _register_at_exit),
        (atexit, "unregister", _unregister_at_exit),
        (codecs, "register", _register_codec),
        (os, "register_at_fork", _register_at_fork),
        (sys, "addaudithook", _add_audit_hook),
        (_signal, "alarm", _set_alarm),
        (_signal, "setitimer", _set_timer),
    ):
        setattr(module, name, _for_pools(getattr(module, name), replacement))


def remove_all() -> None:
    exit_handlers.clear()
    _until_closed.close()


def cancel_timers() -> None:
    """The process has one of each kind, which somebody else may have set since."""
    for kind, (seconds, interval) in list(_timers.items()):
        left, current_interval = _signal.getitimer(kind)
        if current_interval == interval and 0 < left <= max(seconds, interval) + 0.01:
            _signal.setitimer(kind, 0)
    _timers.clear()


def _for_pools(original: Hook, replacement: Hook) -> Hook:
    @functools.wraps(original)
    def chosen(*args: Any, **kwargs: Any) -> Any:
        if lasting.is_importing():
            return original(*args, **kwargs)
        return replacement(original, *args, **kwargs)

    return chosen


def _register_at_exit(register: Hook, function: Hook, /, *args: Any, **kwargs: Any) -> Any:
    if function == weakref.finalize._exitfunc:  # type: ignore[attr-defined]
        return register(function)  # It would run the finalizers of lasting modules too.
    exit_handlers.append(functools.partial(_call, function, *args, **kwargs))
    return function


def _call(function: Hook, /, *args: Any, **kwargs: Any) -> None:
    function(*args, **kwargs)


def _unregister_at_exit(unregister: Hook, function: Hook) -> None:
    exit_handlers[:] = [each for each in exit_handlers if each.args[0] != function]
    unregister(function)


def _register_codec(register: Hook, search: Hook) -> None:
    register(search)
    _until_closed.callback(codecs.unregister, search)


def _revocable(hook: Hook) -> Hook:
    held = [hook]
    _until_closed.callback(held.clear)
    return lambda *args: held[0](*args) if held else None


def _register_at_fork(register: Hook, **hooks: Hook) -> None:
    register(**{when: _revocable(hook) for when, hook in hooks.items()})


def _add_audit_hook(add: Hook, hook: Hook) -> None:
    add(_revocable(hook))


def _set_alarm(alarm: Hook, seconds: int) -> Any:
    previous = alarm(seconds)
    _timers[_signal.ITIMER_REAL] = seconds, 0
    return previous


def _set_timer(set_timer: Hook, kind: int, *times: float) -> Any:
    previous = set_timer(kind, *times)
    _timers[kind] = _signal.getitimer(kind)
    return previous
