"""Clients' calls from one event loop. The host wakes the loop itself, with no thread between."""

import asyncio
import contextlib
import os
from typing import Any

from _torch_deploy_wire.errors import PoolClosed

from _torch_deploy_guest.calls import clients


class _Future(asyncio.Future[Any]):
    __slots__ = "id", "pending"
    id: int
    pending: dict[int, "_Future"]

    def cancel(self, msg: Any = None) -> bool:
        if self.pending.pop(self.id, None):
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
        future.id, future.pending = id, self._pending
        return future

    def _collect(self) -> None:
        try:
            clients.deliver("collect", self._pending)
        except PoolClosed as error:
            self.loop.remove_reader(self._bell)
            while self._pending:
                self._pending.popitem()[1].set_exception(error)
