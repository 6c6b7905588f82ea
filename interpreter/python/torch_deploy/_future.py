"""A call that is under way."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import logging
import threading
from _thread import RLock
from collections.abc import Callable, Generator
from concurrent.futures._base import CANCELLED_AND_NOTIFIED, FINISHED, PENDING
from typing import Any, Protocol

from _torch_deploy_wire import exceptions, framing

from torch_deploy import _events
from torch_deploy._core import GuestFailure, native
from torch_deploy._lifetime import Owner


class Callee(Protocol):
    """The Handle that a call was made to."""

    _owner: Owner

    def _read(self, task: native.Task) -> Any: ...

    def _wait_for(self, task: native.Task) -> Any: ...


class Future(concurrent.futures.Future[Any]):
    """A concurrent.futures.Future that can be awaited, and interrupted while it runs."""

    # The task has the state. The base class's copy of it, which `wait` and `as_completed` read
    # under `_condition`, is kept only once somebody has asked for that.
    _state = PENDING
    _result: Any = None
    _exception: BaseException | None = None
    _done_callbacks: tuple[Callable[[Future], object], ...] = ()
    _has_condition = False  # Quicker, for every call, than a look into vars(self).

    def __init__(self, task: native.Task, callee: Callee) -> None:
        self._task, self._runner = task, callee._owner.callbacks
        # None once it has read the outcome.
        self._reader: Callee | None = callee
        self._lock = RLock()

    def __repr__(self) -> str:
        state = "finished" if self.done() else "running" if self.running() else "pending"
        return f"<Future at {id(self):#x} state={'cancelled' if self.cancelled() else state}>"

    @functools.cached_property
    def _condition(self) -> threading.Condition:  # type: ignore[override]
        vars(self).setdefault("_waiters", [])
        condition: threading.Condition = vars(self).setdefault("_condition", threading.Condition())
        self._has_condition = True
        if not self.done():
            self._task.push_event_at_end(_events.listen(self._tell_waiters))
        return condition

    def _tell_waiters(self) -> None:
        if not self._has_condition:
            return
        with self._condition:
            if self._state != PENDING:
                return
            is_cancelled = self._task.was_cancelled()
            self._state = CANCELLED_AND_NOTIFIED if is_cancelled else FINISHED
            for waiter in self._waiters:
                if is_cancelled:
                    waiter.add_cancelled(self)
                elif self._task.has_failed():
                    waiter.add_exception(self)
                else:
                    waiter.add_result(self)

    def _hand_over_callbacks(self) -> None:
        _events.hand_over(self._run_callbacks, self._runner)

    def _run_callbacks(self) -> None:
        self._tell_waiters()
        with self._lock:
            callbacks, self._done_callbacks = self._done_callbacks, ()
        for callback in callbacks:
            self._call_back(callback)

    def _call_back(self, callback: Callable[[Future], object]) -> None:
        try:
            callback(self)
        except Exception:
            logging.getLogger("concurrent.futures").exception("A callback of %r raised", self)

    def add_done_callback(self, fn: Callable[[Future], object]) -> None:
        """`fn` runs on a thread of its own once the call has ended, and may wait for the pool."""
        with self._lock:
            if not self._task.has_ended():
                if not self._done_callbacks:
                    self._task.push_event_at_end(_events.listen(self._hand_over_callbacks))
                self._done_callbacks += (fn,)
                return
        self._call_back(fn)

    def cancel(self, *, interrupt: bool = False) -> bool:
        """Cancels a call that has not begun. Returns whether the call is now cancelled.

        With `interrupt`, also one that runs. It stops at its next Python instruction or wait, but
        not within an import.
        """
        if self._task.cancel(interrupt):
            self._run_callbacks()
        return self.cancelled()

    def cancelled(self) -> bool:
        """Whether the call was cancelled."""
        return self.done() and self._task.was_cancelled()

    def running(self) -> bool:
        """Whether an interpreter is running the call."""
        return self._task.is_running()

    def done(self) -> bool:
        """Whether the call has ended, in any way."""
        if has_ended := self._task.has_ended():
            self._tell_waiters()
        return has_ended

    def _wait(self, timeout: float | None) -> None:
        try:
            has_ended = self._task.wait(timeout)
        except (KeyboardInterrupt, SystemExit):
            self.cancel(interrupt=True)
            raise
        if not has_ended:
            raise TimeoutError
        self._tell_waiters()
        if self._task.was_cancelled():
            raise concurrent.futures.CancelledError

    def _read_outcome(self) -> None:
        """On the first thread that asks. What reading raises is not kept: it may be a signal's."""
        with self._lock:
            if self._reader is None:
                return
            if self._task.has_failed():
                self._exception = _error_of(self._task)
            else:
                self._result = self._reader._read(self._task)
            self._reader = None
            self._task.forget_result()

    def result(self, timeout: float | None = None) -> Any:
        """Waits, and returns the result or raises. `timeout` ends the wait, and not the call."""
        with self._lock:  # The common case, made quick.
            if self._reader and not self._has_condition and (data := self._task.plain_result()):
                self._result, self._reader = framing.unframe(data, [])[0], None
                self._task.forget_result()
                return self._result
        self._wait(timeout)
        self._read_outcome()
        if self._exception is None:
            return self._result
        try:
            raise self._exception
        finally:
            del self  # The traceback would lead back to its own exception.

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Waits as `result` does, and returns the call's exception, or None."""
        self._wait(timeout)
        try:
            self._read_outcome()
        except Exception as error:
            return error
        return self._exception

    def __await__(self) -> Generator[Any, None, Any]:
        import asyncio

        if not self.done():
            woken = asyncio.get_running_loop().create_future()
            self._task.push_event_at_end(_events.listen(functools.partial(_wake, woken)))
            try:
                yield from woken
            except asyncio.CancelledError:
                self.cancel(interrupt=True)
                raise
        if self.cancelled():
            raise asyncio.CancelledError
        try:
            return self.result()
        except (StopIteration, GeneratorExit, asyncio.CancelledError) as error:
            # asyncio would take them for the end of this coroutine.
            raise RuntimeError(f"The call raised {type(error).__name__}") from error


def _error_of(task: native.Task) -> BaseException | None:
    try:
        task.result()
    except GuestFailure as failure:
        return exceptions.loads(*failure.args)
    except Exception as error:
        return error.with_traceback(None)
    return None


def _wake(woken: Any) -> None:
    with contextlib.suppress(RuntimeError):  # Its loop has closed.
        woken.get_loop().call_soon_threadsafe(lambda: woken.done() or woken.set_result(None))
