"""Clients' calls from one event loop. The host wakes the loop itself, with no thread between."""

import asyncio
import contextlib
import os
import select
import time
from typing import Any

from _torch_deploy_wire.errors import PoolClosed

from _torch_deploy_guest.calls import clients


class _Future(asyncio.Future[Any]):
    __slots__ = "calls", "id"
    calls: "LoopCalls"
    id: int

    def result(self, timeout: float | None = None) -> Any:
        """It blocks the loop until the call has ended, as that of a concurrent future would."""
        if not self.done():
            self.calls._wait_for(self, timeout)
        return super().result()

    def cancel(self, msg: Any = None) -> bool:
        if self.calls._pending.pop(self.id, None):
            with contextlib.suppress(PoolClosed):
                clients.ask("cancel", self.id)
        return super().cancel(msg)

    def set_exception(self, exception: Any) -> None:
        if isinstance(exception, StopIteration):  # which a future refuses
            cause, exception = exception, RuntimeError("The function raised StopIteration")
            exception.__cause__ = cause
        super().set_exception(exception)


class LoopCalls:
    """For the running loop, and for its thread only. An interpreter has one at most."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._pending: dict[int, _Future] = {}
        (bell,) = clients.values_of(clients.ask("bell"))
        if bell < 0:
            raise OSError(-bell, os.strerror(-bell))
        self._bell = os.dup(bell)
        self.loop.add_reader(self._bell, self._collect)

    def submit(
        self, client: clients.Client, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> asyncio.Future[Any]:
        id = next(clients.ids)
        clients.begin("post", id, *client._request(args, kwargs))
        future = self._pending[id] = _Future(loop=self.loop)
        future.calls, future.id = self, id
        return future

    def _wait_for(self, future: _Future, timeout: float | None) -> None:
        if asyncio._get_running_loop() is not self.loop:
            raise RuntimeError("A call that an event loop has made can be waited for only there.")
        start, bell = time.monotonic(), select.poll()
        bell.register(self._bell, select.POLLIN)
        while not future.done():
            left = None if timeout is None else 1000 * max(start + timeout - time.monotonic(), 0)
            if not bell.poll(left):
                raise TimeoutError
            self._collect()

    def _collect(self) -> None:
        try:
            clients.deliver("collect", self._pending)
        except PoolClosed as error:
            self.loop.remove_reader(self._bell)
            while self._pending:
                self._pending.popitem()[1].set_exception(error)
