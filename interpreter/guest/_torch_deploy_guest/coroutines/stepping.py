"""Gives each of the loop's tasks torch's modes to itself, as asyncio does context variables."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from _torch_deploy_guest.calls import guard


class Origin:
    """The call that a task works for. The tasks that it starts work for that too."""

    must_be_interrupted = was_interrupted = False


_stepping: Origin | None = None


def is_stepping(origin: Origin) -> bool:
    return _stepping is origin


def take_interruption() -> bool:
    if not (_stepping and _stepping.must_be_interrupted):
        return False
    _stepping.must_be_interrupted, _stepping.was_interrupted = False, True
    return True


class Stepped(Coroutine[Any, Any, Any]):
    def __init__(self, inner: Any, state: guard.PrivateState, origin: Origin | None) -> None:
        self._inner, self._state, self._origin = inner, state, origin

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)  # Debuggers and anyio look at cr_frame and the like.

    def __await__(self) -> Any:
        raise RuntimeError("Await the task, and not its coroutine.")

    def send(self, value: Any) -> Any:
        return self._step(self._inner.send, value)

    def throw(self, *error: Any) -> Any:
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
