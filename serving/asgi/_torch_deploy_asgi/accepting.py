"""Spreads connections evenly over the workers whose event loops can take them.

All workers accept from one socket, so a blocked loop gets nothing. Left at that, the quickest
would take a whole burst, and keep it for as long as the connections live. So a worker leaves a new
connection to one that has fewer, unless that one fails to look at the socket in time.
"""

import asyncio
import logging
import select
import socket
import ssl
import time
from collections.abc import Callable
from typing import Any

from _torch_deploy_asgi.worker_table import Row, State, WorkerTable

_LOOK_AGAIN_SECONDS = 0.001
# How long a connection waits for a worker that has fewer.
_PATIENCE_SECONDS = 0.005
_PAUSE_AFTER_ERROR_SECONDS = 1
_log = logging.getLogger("uvicorn.error")


class Connections(set[Any]):
    """uvicorn's set of open connections, which says when one closes."""

    on_close: Callable[[], None] = staticmethod(lambda: None)

    def discard(self, connection: Any) -> None:
        super().discard(connection)
        self.on_close()

    def remove(self, connection: Any) -> None:
        super().remove(connection)
        self.on_close()


class Acceptor:
    """It has what uvicorn uses of an asyncio.Server."""

    def __init__(
        self,
        listener: socket.socket,
        table: WorkerTable,
        row: Row,
        connections: Connections,
        make_protocol: Callable[[], asyncio.Protocol],
        tls: ssl.SSLContext | None,
    ) -> None:
        self._listener, self._table, self._row = listener, table, row
        self._connections, self._make_protocol, self._tls = connections, make_protocol, tls
        self._loop = asyncio.get_running_loop()
        # Connections that uvicorn does not have yet.
        self._handshakes: set[asyncio.Task[None]] = set()
        self._timer: asyncio.TimerHandle | None = None
        # For each rival that has been waited for: its count of looks, and since when it has that.
        self._waited_for: dict[Row, tuple[int, float]] = {}
        listener.setblocking(False)
        self._is_waiting = select.poll()
        self._is_waiting.register(listener, select.POLLIN)
        # This is readable once for each new connection, so a loop that leaves one does not spin.
        self._arrivals = select.epoll()
        self._arrivals.register(listener, select.EPOLLIN | select.EPOLLET)
        self._loop.add_reader(self._arrivals.fileno(), self._on_arrival)
        connections.on_close = self._on_close
        self.show_presence()
        row.state = State.ACCEPTING

    def show_presence(self) -> None:
        self._row.connections = len(self._connections) + len(self._handshakes)
        self._row.looks += 1

    def close(self) -> None:
        if not self._arrivals.closed:
            self._row.state = State.STARTED
            self._cancel_timer()
            self._loop.remove_reader(self._arrivals.fileno())
            self._arrivals.close()
            self._listener.close()

    async def wait_closed(self) -> None:
        for handshake in self._handshakes:
            handshake.cancel()

    def _on_arrival(self) -> None:
        self._arrivals.poll(0)
        self._look(in_rotation=True)

    def _on_close(self) -> None:
        self.show_presence()
        if self._timer:
            self._look_in(0)

    def _look(self, *, in_rotation: bool = False) -> None:
        """Equals take turns at a lone connection. With a queue, waiting for that would be slow."""
        self._cancel_timer()
        self.show_presence()
        while self._is_waiting.poll(0):
            if self._must_leave_it(in_rotation=in_rotation):
                return self._look_in(_LOOK_AGAIN_SECONDS)
            try:
                self._accept()
            except (BlockingIOError, ConnectionAbortedError):
                pass
            except OSError as error:
                _log.error("Cannot accept a connection: %s", error)
                return self._look_in(_PAUSE_AFTER_ERROR_SECONDS)
            in_rotation = False
        return None

    def _must_leave_it(self, *, in_rotation: bool) -> bool:
        now, must_leave = time.monotonic(), False
        own = self._row.connections, self._row.accepted_at if in_rotation else 0
        for rival in self._table.rows():
            if rival.state == State.ACCEPTING and (rival.connections, rival.accepted_at) < own:
                looks = rival.looks
                if self._waited_for.get(rival, (None,))[0] != looks:
                    self._waited_for[rival] = looks, now
                must_leave |= now < self._waited_for[rival][1] + _PATIENCE_SECONDS
        return must_leave

    def _accept(self) -> None:
        connection, _ = self._listener.accept()
        self._handshakes.add(handshake := self._loop.create_task(self._hand_over(connection)))
        handshake.add_done_callback(self._on_handed_over)
        self._row.accepted_at = time.monotonic_ns()
        self.show_presence()

    async def _hand_over(self, connection: socket.socket) -> None:
        try:
            await self._loop.connect_accepted_socket(self._make_protocol, connection, ssl=self._tls)
        except OSError:  # The client has gone, or does not speak TLS.
            connection.close()

    def _on_handed_over(self, handshake: asyncio.Task[None]) -> None:
        self._handshakes.discard(handshake)
        self._on_close()

    def _look_in(self, seconds: float) -> None:
        self._cancel_timer()
        self._timer = self._loop.call_later(seconds, self._look)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
