"""The host's part: starts, reloads and stops the workers. No request passes through it."""

import logging
import queue
import signal
import socket
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch_deploy

from _torch_deploy_asgi.listeners import url_of

_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
_log = logging.getLogger(__name__)


class _Generation:
    """A pool that serves the app as it was when the pool opened."""

    def __init__(self, app: str, listeners: list[socket.socket]) -> None:
        self._pool = torch_deploy.Pool(len(listeners))
        descriptors = [listener.fileno() for listener in listeners]
        try:
            workers = self._pool.replicate(
                "_torch_deploy_asgi.worker:Worker", (app, descriptors), share="parameters"
            )
        except BaseException:
            self._pool.close()
            raise
        self._stop_sender, stop = socket.socketpair()
        self._leases = [self._pool.acquire_at(index) for index in range(len(listeners))]
        with stop:
            self.calls = [lease.local(workers).attr("serve").submit(stop) for lease in self._leases]

    def stop_accepting(self) -> None:
        self._stop_sender.shutdown(socket.SHUT_WR)

    def finish(self) -> bool:
        """Waits for the open requests. Returns whether all workers have ended well."""
        errors = [error for call in self.calls if (error := call.exception())]
        for error in errors:
            _log.error("A worker has failed.", exc_info=error)
        self._pool.close()
        self._stop_sender.close()
        return not errors


def _load(app: str, listeners: list[socket.socket]) -> _Generation | None:
    try:
        generation = _Generation(app, listeners)
    except Exception as error:
        # The cause is the interpreter's traceback. The host's own would only hide it.
        _log.error("Cannot load %s: %s", app, error.__cause__ or error)
        return None
    _log.info("Serving %s on %s with %d interpreters.", app, url_of(listeners[0]), len(listeners))
    return generation


def supervise(app: str, listeners: list[socket.socket]) -> int:
    """Serves until it is told to stop, or a worker ends. Returns the exit status."""
    # Signals, and the calls of workers that have ended.
    events: queue.SimpleQueue[int | Future[Any]] = queue.SimpleQueue()

    def note_signal(number: int, frame: object) -> None:
        events.put(number)
        if number in _STOP_SIGNALS:  # A second one ends the process at once.
            for each in _STOP_SIGNALS:
                signal.signal(each, signal.SIG_DFL)

    for number in (*_STOP_SIGNALS, signal.SIGHUP):
        signal.signal(number, note_signal)
    if not (current := _load(app, listeners)):
        return 1
    # A slow client of an old generation holds up neither the next reload nor the stop.
    with ThreadPoolExecutor() as retiring:
        for call in current.calls:
            call.add_done_callback(events.put)
        while (event := events.get()) not in (*_STOP_SIGNALS, *current.calls):
            if event == signal.SIGHUP and (fresh := _load(app, listeners)):
                current.stop_accepting()
                retiring.submit(_retire, current)
                current = fresh
                for call in current.calls:
                    call.add_done_callback(events.put)
        was_asked = event in _STOP_SIGNALS
        _log.info("Stopping." if was_asked else "Stopping, because a worker has ended.")
        for listener in listeners:
            listener.close()
        current.stop_accepting()
        return 0 if current.finish() and was_asked else 1


def _retire(generation: _Generation) -> None:
    generation.finish()
    _log.info("The old workers have ended.")
