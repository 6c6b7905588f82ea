"""A call that is under way."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Callable, Generator
from typing import Any

from torch_deploy import _events
from torch_deploy._core import native


class Future(concurrent.futures.Future[Any]):
    """A concurrent.futures.Future that can be awaited, and cancelled even while it runs."""

    def __init__(self, task: native.Task, read_result: Callable[[native.Task], Any]) -> None:
        super().__init__()
        self._task: native.Task | None = task
        self._token = _events.listen(lambda: self._finish(task, read_result))
        self._end_event = task.push_event_at_end(self._token)

    def _finish(self, task: native.Task, read_result: Callable[[native.Task], Any]) -> None:
        try:
            result = read_result(task)
        except concurrent.futures.CancelledError:
            super().cancel()
            self.set_running_or_notify_cancel()
        except BaseException as error:
            self.set_exception(error.with_traceback(None))
        else:
            self.set_result(result)
        self._task = None

    def cancel(self) -> bool:
        """Interrupts a running call at its next Python instruction: not within a native call, a
        sleep or an import. Returns False if the call has ended."""
        task = self._task
        return super().cancel() if task and task.cancel() else self.cancelled()

    def running(self) -> bool:
        task = self._task
        return task is not None and task.is_running()

    def _begin_waiting(self, timeout: float | None) -> None:
        task = self._task
        if task and timeout is None:
            task.begin_waiting()
            # This thread has to wait anyway, and so saves the way through the events' thread.
            if self._end_event.take():
                _events.deliver_here(self._token)

    def result(self, timeout: float | None = None) -> Any:
        self._begin_waiting(timeout)
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._begin_waiting(timeout)
        return super().exception(timeout)

    def __await__(self) -> Generator[Any, None, Any]:
        import asyncio

        return asyncio.wrap_future(self).__await__()
