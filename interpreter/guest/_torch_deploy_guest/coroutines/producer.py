"""A task on the event loop, whose outcomes the host's requests wait for."""

import asyncio
import contextvars
import time
from collections.abc import AsyncIterator, Awaitable, Iterable
from types import CoroutineType
from typing import Any

import _torch_deploy_native as native

from _torch_deploy_guest.calls import callers, guard, interruption
from _torch_deploy_guest.coroutines import event_loop, stepping


class Producer(stepping.Origin):
    """Has one outcome for a coroutine. If it `iterates`, (item,) for each item and then ()."""

    def __init__(self, source: Any, *, iterates: bool) -> None:
        self._loop = event_loop.get()
        self._source, self._iterates = source, iterates
        self._state, self._context = guard.PrivateState(), contextvars.copy_context()
        self._caller = callers.Coroutine()
        self._context.run(callers.coroutine.set, self._caller)
        self._task: asyncio.Task[None] | None = None
        self._is_wanted = asyncio.Event()
        # A result, or an exception and True.
        self._outcome: tuple[Any, bool] | None = None
        self._serial = 0
        self._must_wake_host = self._is_cancelled = False
        self._asked_to_stop_at: float | None = None
        # What the request that has been answered "pending" must answer in the end.
        self.call: Any = None

    def want(self, serial: int) -> None:
        """The request with this serial is for the next outcome."""
        self._serial = self._caller.serial = serial
        waiting[serial] = self
        interruption.cancellers[serial] = self._stop
        self._is_wanted.set()
        if native.was_interrupted(serial):
            self.cancel()

    def run(self, *, blocks: bool) -> bool:
        """Returns whether the outcome is there. If not, the host is woken once it is."""
        self._must_wake_host = False
        with interruption.only_if():
            if not self._task and not self._is_cancelled:
                work = self._iterate() if self._iterates else self._await()
                stepped = stepping.Stepped(work, self._state, self)
                self._task = self._loop.create_task(stepped, context=self._context)
                self._task.add_done_callback(self._on_done)
                self._caller.task_id = id(self._task)
            if not self._outcome:
                with callers.blocking_loop() if blocks else guard.NO_SCOPE:
                    self._loop.run_until(lambda: self._outcome or not blocks)
        self._must_wake_host = not self._outcome
        return bool(self._outcome)

    def take(self) -> Any:
        assert self._outcome
        (value, is_error), self._outcome = self._outcome, None
        self._forget()
        if not is_error:
            return value
        try:
            raise value
        finally:
            del value

    def cancel(self) -> None:
        """On the interpreter's thread. Its `finally` blocks run in later slices."""
        if self._is_cancelled:
            return
        self._is_cancelled, self._must_wake_host, self.escalation = True, False, None
        self._forget()
        if self._task:
            self._task.cancel()
        else:
            self._on_done(None)

    def report_end(self, serial: int) -> None:
        """Wakes the host with this serial, once the task has ended."""
        if self._task and not self._task.done():
            self._task.add_done_callback(lambda _: event_loop.wake_host(serial))
        else:
            event_loop.wake_host(serial)

    def close(self) -> None:
        """Cancels it, and lets its `finally` blocks begin."""
        self.cancel()
        if not self._loop.is_closed() and not self._loop.is_running():
            self.run(blocks=False)
        self._must_wake_host = False

    def _forget(self) -> None:
        self.call = None
        waiting.pop(self._serial, None)
        interruption.cancellers.pop(self._serial, None)

    def _stop(self) -> bool:
        """On another thread, again and again until the loop gets to the cancellation."""
        if self._asked_to_stop_at is None:
            self._asked_to_stop_at = time.monotonic()
            self._loop.call_soon_threadsafe(self._interrupt, self._serial)
        elif stepping.is_stepping(self):  # This task blocks the loop.
            self.escalation = self.escalation or interruption.Escalation()
            self.escalation.prod()
        elif callers.cancel_calls_of and not self._loop.is_running():
            # Another call has the interpreter, and may be one that this coroutine has made.
            callers.cancel_calls_of(self._caller)
            if time.monotonic() - self._asked_to_stop_at > interruption.grace / 2:
                callers.cancel_calls_of(self._caller.other_tasks)
        return True

    def _interrupt(self, serial: int) -> None:
        self.is_interrupted = True
        self.cancel()
        self.report_end(serial)

    def _deliver(self, value: Any, *, is_error: bool = False) -> None:
        self._outcome = value, is_error
        self._is_wanted.clear()
        if self._must_wake_host:
            self._must_wake_host = False
            event_loop.wake_host(self._serial)

    def _on_done(self, task: object) -> None:
        """A task that is cancelled before its first step runs none of its code."""
        if isinstance(self._source, CoroutineType):
            self._source.close()
        self._source = None
        if self.is_interrupted and callers.cancel_calls_of:
            callers.cancel_calls_of(self._caller)
        if not self._outcome:
            self._deliver(asyncio.CancelledError(), is_error=True)

    async def _await(self) -> None:
        source: Awaitable[Any] = self._source
        try:
            self._deliver(await source)
        except BaseException as error:
            self._deliver(error, is_error=True)

    async def _iterate(self) -> None:
        source = self._source
        try:
            if not hasattr(source, "__aiter__"):
                source = await source
            if not hasattr(source, "__aiter__"):
                source = _as_async(source)
            try:
                async for item in source:
                    self._deliver((item,))
                    del item
                    if self._is_cancelled:  # The generator has caught that, and gone on.
                        break
                    await self._is_wanted.wait()
            finally:
                if close := getattr(source, "aclose", None):
                    await close()
            self._deliver(())
        except BaseException as error:
            self._deliver(error, is_error=True)


async def _as_async(items: Iterable[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item


# By the serial of the request that wants their next outcome.
waiting: dict[int, Producer] = {}
