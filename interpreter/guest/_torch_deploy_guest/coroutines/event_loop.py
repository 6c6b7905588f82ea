"""The event loop. It runs in short slices, which the host gives it between other calls."""

import asyncio
import contextlib
import os
import select
import selectors
import threading
import time
from collections.abc import Callable
from typing import Any

from _torch_deploy_native import ask_host

from _torch_deploy_guest.calls import guard, interruption
from _torch_deploy_guest.coroutines import stepping

_SECONDS_OF_SLICE = 0.001
_SECONDS_TO_CANCEL = 1


class _EndOfSlice(BaseException):
    """Its argument is when the loop has work again, or None if that is up to a descriptor."""


class _Selector(selectors.EpollSelector):
    """Never waits: it ends the slice instead."""

    end_of_slice: float | None = None

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        events, now = super().select(0), time.monotonic()
        if self.end_of_slice is None:
            self.end_of_slice = now + _SECONDS_OF_SLICE
        if now > self.end_of_slice or (not events and timeout != 0):
            raise _EndOfSlice(None if timeout is None else now + timeout)
        return events


class Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._selector = _Selector()
        super().__init__(self._selector)
        self.set_task_factory(stepping.create_task)
        self.watcher = _Watcher(self._selector.fileno())

    def call_soon(self, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        return self._noting(super().call_soon(*args, **kwargs))

    def call_at(self, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        return self._noting(super().call_at(*args, **kwargs))

    def _noting(self, handle: Any) -> Any:
        if not self.is_running():  # A plain call has set an event, say.
            self.call_soon_threadsafe(int)
        return handle

    def _run_slice(self) -> float | None:
        self._selector.end_of_slice = None
        try:
            # An interruption lands only in the code of the call that it is for.
            with interruption.only_if(stepping.escalation), guard.PrivateState().entered():
                self.run_forever()
        except _EndOfSlice as end:
            return end.args[0]  # type: ignore[no-any-return]
        except (SystemExit, KeyboardInterrupt):  # The task that raised it has it too.
            pass
        return time.monotonic()

    def run_until(self, is_done: Callable[[], object], limit: float | None = None) -> None:
        """Runs one slice at least. Afterwards, asks for another whenever there is work."""
        due = self._run_slice()
        while not is_done() and (limit is None or time.monotonic() < limit):
            _wait_for([self._selector.fileno()], min(filter(None, (due, limit)), default=None))
            due = self._run_slice()
        self.watcher.watch(due)

    def end(self) -> None:
        """As asyncio.run does."""
        limit = time.monotonic() + _SECONDS_TO_CANCEL
        for task in asyncio.all_tasks(self):
            task.cancel()
        self.run_until(lambda: not asyncio.all_tasks(self), limit)
        self.run_until(self.create_task(self.shutdown_asyncgens()).done, limit)
        self.watcher.stop()
        self.close()


def _wait_for(descriptors: list[int], due: float | None) -> list[int]:
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    milliseconds = None if due is None else max(0, due - time.monotonic()) * 1000
    return [descriptor for descriptor, _ in poll.poll(milliseconds)]


class _Watcher:
    """A thread that waits in the loop's place, and then asks the host for one slice."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._news, self._tell = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        self._due: float | None = None
        # One request at a time: the slice that answers it may wait behind many calls.
        self.has_asked = self._is_stopped = False
        self._thread = threading.Thread(target=self._run, name="torch_deploy loop", daemon=True)
        self._thread.start()

    def watch(self, due: float | None) -> None:
        self._due = due
        with contextlib.suppress(BlockingIOError):
            os.write(self._tell, b".")

    def stop(self) -> None:
        self._is_stopped = True
        self.watch(None)
        self._thread.join()
        os.close(self._news)
        os.close(self._tell)

    def _run(self) -> None:
        is_watching = True
        while not self._is_stopped:
            descriptors = [self._news, self._descriptor] if is_watching else [self._news]
            if self._news in _wait_for(descriptors, self._due if is_watching else None):
                os.read(self._news, 4096)
                is_watching = not self.has_asked
            else:
                is_watching, self.has_asked = False, True
                wake_host(0)


_loop: Loop | None = None


def get() -> Loop:
    global _loop
    _loop = _loop or Loop()
    return _loop


def wake_host(serial: int) -> None:
    ask_host("wake_loop", b"%d" % serial, (b"", [], []))


def run_slice() -> None:
    """The host calls this."""
    if _loop:
        _loop.watcher.has_asked = False
        with interruption.only_if():
            _loop.run_until(lambda: True)


def close() -> None:
    global _loop
    loop, _loop = _loop, None
    interruption.cancellers.clear()
    if loop:
        loop.end()
