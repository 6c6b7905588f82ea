"""`map`: many calls, with their results in order."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

from _torch_deploy_wire.errors import QueueFull

from torch_deploy._core import native
from torch_deploy._future import Future

_SECONDS_BETWEEN_LOOKS = 0.002


def check_count(name: str, value: object) -> None:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, and is {value!r}")
    if value < 1:
        raise ValueError(f"{name} must be at least 1, and is {value}")


def map_in_order(
    core: native.Pool,
    submit: Callable[[Any], Future],
    items: Iterator[Any],
    timeout: float | None,
    buffersize: int | None,
) -> Iterator[Any]:
    """Submits `buffersize` items at once, or all, and one more for each result that is taken."""
    if buffersize is not None:
        check_count("buffersize", buffersize)
    calls = _Calls(core, submit, None if timeout is None else time.monotonic() + timeout)
    try:
        calls.add(itertools.islice(items, buffersize))
    except BaseException:
        calls.cancel()
        raise
    return calls.results(items if buffersize else iter(()))


class _Calls:
    def __init__(
        self, core: native.Pool, submit: Callable[[Any], Future], deadline: float | None
    ) -> None:
        self._core, self._submit, self._deadline = core, submit, deadline
        self._unread: collections.deque[Future] = collections.deque()
        self._unended: collections.deque[Future] = collections.deque()

    def add(self, items: Iterator[Any]) -> None:
        for item in items:
            future = self._submit_when_room(item)
            self._unread.append(future)
            self._unended.append(future)

    def results(self, later: Iterator[Any]) -> Iterator[Any]:
        try:
            while self._unread:
                self._unread[0].result(self._seconds_left())
                if self._unended and self._unended[0] is self._unread[0]:
                    self._unended.popleft()
                try:
                    self.add(itertools.islice(later, 1))
                except Exception:  # The items before it come first.
                    yield from self.results(iter(()))
                    raise
                yield self._unread.popleft().result()
        finally:
            self.cancel()

    def cancel(self) -> None:
        while self._unread:
            self._unread.pop().cancel()

    def _seconds_left(self) -> float | None:
        return None if self._deadline is None else self._deadline - time.monotonic()

    def _submit_when_room(self, item: Any) -> Future:
        while True:
            if self._core.has_room():
                with contextlib.suppress(QueueFull):  # Somebody else has taken it.
                    return self._submit(item)
            if (left := self._seconds_left()) is not None and left <= 0:
                raise TimeoutError("The timeout of map passed while the queue was full.")
            while self._unended and self._unended[0].done():
                self._unended.popleft()
            if self._unended:
                with contextlib.suppress(TimeoutError, concurrent.futures.CancelledError):
                    self._unended[0]._wait(_SECONDS_BETWEEN_LOOKS)
            else:
                time.sleep(_SECONDS_BETWEEN_LOOKS)
