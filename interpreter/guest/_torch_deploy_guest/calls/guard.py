"""Owns the state of the interpreter's thread while anything runs on it.

What a finished call leaves on stays, as in a worker process. An interrupted call leaves nothing,
and a stream or a coroutine keeps its state to itself.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import _torch_deploy_native as native
from _torch_deploy_wire.interruptions import Interrupted

from _torch_deploy_guest.calls import callers, thread_state
from _torch_deploy_guest.devices.chosen import device

Scope = contextlib.AbstractContextManager[Any]
NO_SCOPE: Scope = contextlib.nullcontext()

# The pool's option.
inference_mode = False


def scope_of_calls() -> Scope:
    return thread_state.inference_scope(True) if inference_mode else NO_SCOPE


def run(serial: int, function: Callable[[], Any], scope: Scope) -> Any:
    """The host can interrupt `function`, and nothing else here."""
    before = thread_state.read()
    try:
        with scope:
            try:
                return native.run(serial, lambda: _unless_interrupted(serial, function))
            except BaseException as error:
                if native.was_interrupted(serial):
                    _drop_frames(error)
                device.abandon_captures()
                raise
    finally:
        if native.was_interrupted(serial):
            device.abandon_captures()
            thread_state.write(before)
            if callers.cancel_calls_of:
                callers.cancel_calls_of(serial)


def _unless_interrupted(serial: int, function: Callable[[], Any]) -> Any:
    if native.was_interrupted(serial):
        raise Interrupted
    return function()


def _drop_frames(error: BaseException) -> None:
    """A C++ guard that an interruption has left open would set its old state at any later time."""
    import traceback

    traceback.clear_frames(error.__traceback__)


class PrivateState:
    """Starts as the thread's modes are now."""

    def __init__(self) -> None:
        self._state = thread_state.read()

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        outer = thread_state.read()
        try:
            with thread_state.scope_for(self._state) or NO_SCOPE:
                thread_state.write(self._state)
                try:
                    yield
                finally:
                    device.abandon_captures()
                    self._state = thread_state.read()
        finally:
            thread_state.write(outer)
