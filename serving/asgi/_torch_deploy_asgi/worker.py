"""An interpreter's part: what one of uvicorn's worker processes does."""

import contextlib
import functools
import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Any

import torch_deploy
import uvicorn

from _torch_deploy_asgi.accepting import Acceptor, Connections
from _torch_deploy_asgi.load_turns import LoadTurns, NotEnoughMemory
from _torch_deploy_asgi.settings import Settings
from _torch_deploy_asgi.worker_table import Fault, Order, State, WorkerTable

_HEARTBEAT_SECONDS = 0.25
# For so long after a worker stops accepting, an open connection may still bring one request.
_LAME_DUCK_SECONDS = 1
_NEVER = 1 << 20
_log = logging.getLogger("uvicorn.error")


def serve(settings: Settings, index: int) -> Fault:
    """Until the worker is told to leave, or retires."""
    number = settings.numbers[index]
    # The pool numbers its own interpreters only, and the server may have several pools.
    vars(multiprocessing.current_process()).update(
        _name=f"SpawnProcess-{number}", _identity=(number,)
    )
    # After a stop, uvicorn raises its signal again, which would end the interpreter abruptly.
    for each in signal.SIGINT, signal.SIGTERM:
        signal.signal(each, lambda *_: None)
    with socket.socket(fileno=os.dup(settings.listener)) as listener:
        try:
            _Server(settings, index, listener).run(sockets=[])
        except NotEnoughMemory:
            return Fault.OUT_OF_MEMORY
        except SystemExit as error:  # If it is uvicorn's, the cause has been logged.
            if isinstance(error.code, str):
                _log.error("%s", error.code)
    return Fault.NONE


@contextlib.contextmanager
def _without_full_collections() -> Iterator[None]:
    """Imports make many objects that all stay, and each full collection visits them all."""
    *young, old = gc.get_threshold()
    gc.set_threshold(young[0], young[1], _NEVER)
    try:
        yield
    finally:
        *young, now = gc.get_threshold()  # The app may have set its own.
        gc.set_threshold(young[0], young[1], now if now < _NEVER else old)


class _Server(uvicorn.Server):
    should_exit: bool

    def __init__(self, settings: Settings, index: int, listener: socket.socket) -> None:
        super().__init__(uvicorn.Config(**settings.uvicorn))
        self._settings, self._listener, self._number = settings, listener, settings.numbers[index]
        self._table = WorkerTable(settings.table)
        self._row = self._table.rows()[settings.rows[index]]
        self._ends_before = self._row.ends
        self.server_state.connections = Connections()
        self._acceptor: Acceptor | None = None
        self._loading = contextlib.ExitStack()
        self._sharing = threading.Thread(target=self._share_at_start, name="sharing", daemon=True)

    def run(self, sockets: list[socket.socket]) -> None:
        done = threading.Event()
        heart = threading.Thread(target=self._beat, args=(done,), name="heartbeat", daemon=True)
        heart.start()
        try:
            with self._loading:
                lock = f"/proc/{self._settings.supervisor_pid}"
                turns = LoadTurns(lock, self._share, from_the_start=self._settings.loads_in_turns)
                self._loading.enter_context(turns)
                self._loading.enter_context(_without_full_collections())
                super().run(sockets)
        finally:
            if self._sharing.is_alive():
                self._sharing.join()
            done.set()
            heart.join()
            if not self._was_killed():  # Its silence from now on is no hang.
                self._row.state = State.ENDED

    def _beat(self, done: threading.Event) -> None:
        """On a thread, as in uvicorn: a busy loop has hung only if it keeps the GIL."""
        reports = self._row.reports
        while not done.wait(_HEARTBEAT_SECONDS) and not self._was_killed():
            self._row.heartbeats += 1
            if reports != (reports := self._row.reports) and self.started:
                threading.Thread(target=self._report, daemon=True).start()

    def _was_killed(self) -> bool:
        """A kill is an exception in the interpreter, which an event loop logs and survives."""
        return self._row.ends != self._ends_before

    def _share(self) -> None:
        self._row.shared_bytes, self._row.private_bytes = torch_deploy.share_models()

    def _share_at_start(self) -> None:
        try:
            self._share()
        finally:
            self._row.has_shared = True

    def _report(self) -> None:
        self._share()
        sizes = self._row.shared_bytes / 2**20, self._row.private_bytes / 2**20
        _log.info(
            "Worker %d has %.0f MiB of shared weights, and %.0f of its own.", self._number, *sizes
        )

    async def startup(self, sockets: list[socket.socket]) -> None:
        await super().startup(sockets)
        self._loading.close()
        self._row.state = State.STARTED
        self._follow_order()
        self._row.starts += 1
        # It takes seconds on a GPU, and is safe beside requests.
        self._sharing.start()

    async def on_tick(self, counter: int) -> Any:
        if self._was_killed():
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
