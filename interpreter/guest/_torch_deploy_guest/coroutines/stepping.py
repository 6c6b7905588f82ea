"""Gives each of the loop's tasks torch's modes to itself, as asyncio does context variables."""

import asyncio
import weakref
from collections.abc import Callable, Coroutine
from typing import Any

from _torch_deploy_wire.interruptions import CallInterrupted

from _torch_deploy_guest.calls import guard, interruption


class Origin:
    """The call that a task works for. The tasks that it starts work for that too."""

    # Set while one of its tasks blocks the loop, and so cannot be cancelled.
    escalation: interruption.Escalation | None = None
    is_interrupted = False


class _Cancelled(asyncio.CancelledError, CallInterrupted):
    """The first cancellation of an interrupted call, which `except Exception` catches too."""


_stepping: Origin | None = None


def is_stepping(origin: Origin) -> bool:
    return _stepping is origin


def escalation() -> interruption.Escalation | None:
    return _stepping.escalation if _stepping else None


def _first_cancellation(*args: object) -> _Cancelled:
    """A task that is done with this exception and goes on gets a plain cancellation later."""
    error, task = _Cancelled(*args), asyncio.current_task()

    def follow_up() -> None:
        if task and not task.done() and not (loop := task.get_loop()).is_closed():
            loop.call_soon_threadsafe(lambda: loop.call_later(interruption.grace, task.cancel))

    weakref.finalize(error, follow_up).atexit = False
    return error


class Stepped(Coroutine[Any, Any, Any]):
    _was_cancelled = False

    def __init__(self, inner: Any, state: guard.PrivateState, origin: Origin | None) -> None:
        self._inner, self._state, self._origin = inner, state, origin

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)  # Debuggers and anyio look at cr_frame and the like.

    def __await__(self) -> Any:
        raise RuntimeError("Await the task itself, not its coroutine.")

    def send(self, value: Any) -> Any:
        return self._step(self._inner.send, value)

    def throw(self, *error: Any) -> Any:
        is_interrupted = self._origin and self._origin.is_interrupted
        if is_interrupted and type(error[0]) is asyncio.CancelledError and not self._was_cancelled:
            self._was_cancelled, error = True, (_first_cancellation(*error[0].args),)
        return self._step(self._inner.throw, *error)

    def close(self) -> None:
        self._step(self._inner.close)

    def _step(self, method: Callable[..., Any], *arguments: Any) -> Any:
        global _stepping
        outer = _stepping
        with self._state.entered():
            try:
                _stepping = self._origin
                return method(*arguments)
            finally:
                _stepping = outer


def create_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
    if not isinstance(coroutine, Stepped):
        coroutine = Stepped(coroutine, guard.PrivateState(), _stepping)
    return asyncio.Task(coroutine, loop=loop, **options)
