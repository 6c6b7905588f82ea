"""An interpreter's part: what one of uvicorn's worker processes does."""

import contextlib
import functools
import logging
import os
import signal
import socket
import sys
from collections.abc import Iterator
from typing import Any

import uvicorn

from _torch_deploy_asgi.accepting import Acceptor, Connections
from _torch_deploy_asgi.batch_calls import BatchCalls
from _torch_deploy_asgi.load_turns import NotEnoughMemory
from _torch_deploy_asgi.member import STARTED_MESSAGE, Member
from _torch_deploy_asgi.settings import Settings
from _torch_deploy_asgi.worker_table import Fault, Order

# For so long after a worker stops accepting, an open connection may still bring one request.
_LAME_DUCK_SECONDS = 1
_log = logging.getLogger("uvicorn.error")


def serve(settings: Settings, index: int, batch_channel: int) -> Fault:
    """Until the worker is told to leave, or retires."""
    # After a stop, uvicorn raises its signal again, which would end the interpreter abruptly.
    for each in signal.SIGINT, signal.SIGTERM:
        signal.signal(each, lambda *_: None)
    with (
        socket.socket(fileno=os.dup(settings.listener)) as listener,
        socket.socket(fileno=os.dup(batch_channel)) as channel,
    ):
        member = Member(settings, settings.rows[index], settings.numbers[index])
        batch_calls = BatchCalls(channel, member.row, len(settings.rows))
        if settings.batch_rows:
            batch_calls.install()
        try:
            server = _Server(uvicorn.Config(**settings.uvicorn), member, listener, batch_calls)
            with member:
                server.run(sockets=[])
        except NotEnoughMemory:
            return Fault.OUT_OF_MEMORY
        except SystemExit as error:  # If it is uvicorn's, the cause has been logged.
            if isinstance(error.code, str):
                _log.error("%s", error.code)
    return Fault.NONE


@contextlib.contextmanager
def _holding_back(message: str) -> Iterator[None]:
    """uvicorn's log gets this message only after the block."""
    held = []

    def passes(record: logging.LogRecord) -> bool:
        if record.msg == message:
            held.append(record)
        return record.msg != message

    _log.addFilter(passes)
    try:
        yield
    finally:
        _log.removeFilter(passes)
    for record in held:
        _log.handle(record)


class _Server(uvicorn.Server):
    should_exit: bool

    def __init__(
        self, config: uvicorn.Config, member: Member, listener: socket.socket, calls: BatchCalls
    ) -> None:
        super().__init__(config)
        self._member, self._listener, self._batch_calls = member, listener, calls
        self._table, self._row = member.table, member.row
        self.server_state.connections = Connections()
        self._acceptor: Acceptor | None = None

    async def startup(self, sockets: list[socket.socket]) -> None:
        with _holding_back(STARTED_MESSAGE):
            await super().startup(sockets)
            self._member.finish_loading()
            await self._batch_calls.connect()
        self._follow_order()
        self._row.starts += 1

    async def on_tick(self, counter: int) -> Any:
        if self._member.was_killed():
            sys.exit()
        self._follow_order()
        return await super().on_tick(counter)

    def _follow_order(self) -> None:
        if self._row.order >= Order.DRAIN and not self.should_exit:
            signal.raise_signal(signal.SIGTERM)  # An app may watch for it, to end its streams.
            self.should_exit = True
        elif self._acceptor:
            self._acceptor.show_presence()
        elif self._row.order == Order.SERVE and not self.should_exit:
            config, state = self.config, self.server_state
            make_protocol = functools.partial(
                config.http_protocol_class,
                config=config,
                server_state=state,
                app_state=self.lifespan.state,
            )
            self._acceptor = Acceptor(
                self._listener, self._table, self._row, state.connections, make_protocol, config.ssl
            )
            self.servers.append(self._acceptor)

    async def shutdown(self, sockets: list[socket.socket]) -> None:
        """uvicorn accepts until its last moment, and then drops the newest connections.

        So only a server that stops, and was given --timeout-lame-duck, goes on accepting.
        """
        if not (self._row.order == Order.STOP and self.config.timeout_lame_duck):
            if self._acceptor:
                self._acceptor.close()
                self.config.timeout_lame_duck = self.config.timeout_lame_duck or _LAME_DUCK_SECONDS
            self._listener.close()
        await super().shutdown(sockets)
