"""A process's batch interpreters. They are a second pool, whose clients the workers call.

A worker names a function and its options over a socket, and is answered with a client's number.
"""

import contextlib
import os
import pickle
import select
import socket
import threading
import urllib.parse
from collections.abc import Callable
from typing import Any

import torch_deploy

from _torch_deploy_asgi.entries import start_batches
from _torch_deploy_asgi.load_turns import NotEnoughMemory
from _torch_deploy_asgi.settings import Settings, say
from _torch_deploy_asgi.worker_table import Fault, Row, State

_WORKER = "_torch_deploy_asgi.batch_worker"
_LONGEST_QUESTION = 1 << 20


class BatchPool:
    def __init__(
        self, settings: Settings, rows: list[Row], open_pool: Callable[..., torch_deploy.Pool]
    ) -> None:
        self._settings, self._rows, self._open_pool = settings, rows, open_pool
        self._opening: threading.Thread | None = None
        self.pool: torch_deploy.Pool | None = None
        self.fault = Fault.NONE
        self._is_given_up = False
        # By the worker's index: this end of its socket, and the other.
        self._channels: dict[int, tuple[socket.socket, socket.socket]] = {}
        # By the name and the options: the name, the function, and its client.
        self._functions: dict[str, tuple[str, torch_deploy.Replicated, torch_deploy.Handle]] = {}

    def new_channel(self, worker: int) -> int:
        """Returns the descriptor that the worker with this index is to copy."""
        for end in self._channels.get(worker, ()):
            end.close()
        self._channels[worker] = socket.socketpair(type=socket.SOCK_SEQPACKET)
        return self._channels[worker][1].fileno()

    def open(self, size: int) -> None:
        """In the background, and only once."""
        if size and not self._opening:
            for row in self._rows[:size]:
                row.state = State.STARTING
            self._opening = threading.Thread(target=self._open, args=(size,), daemon=True)
            self._opening.start()

    def _open(self, size: int) -> None:
        try:
            self.pool = self._open_pool(size, initializer=start_batches, initargs=(self._settings,))
        except NotEnoughMemory:
            self.fault = Fault.OUT_OF_MEMORY
        except Exception as error:
            say(f"A batch interpreter cannot start: {error.__cause__ or error}")
            self.fault = Fault.START_FAILED

    def watch(self) -> None:
        if not self.pool or self.fault:
            return
        for row in self._rows:
            # The pool replaces one that has exited, and its silence is no hang.
            has_ended = not os.path.exists(f"/proc/self/task/{row.heart_thread}")
            if row.state == State.STARTED and has_ended:
                row.state = State.ENDED
        if failure := self.pool.stats().failure:
            say(failure)
            self.fault = Fault.BATCHES_LOST

    def answer_workers(self, seconds: float) -> None:
        """Waits so long for a question. Until the pool has opened, questions wait for it."""
        can_answer = self.pool and not self._is_given_up
        channels = {own.fileno(): own for own, _ in self._channels.values() if can_answer}
        questions = select.poll()
        for descriptor in channels:
            questions.register(descriptor, select.POLLIN)
        for descriptor, _ in questions.poll(seconds * 1000):
            channel = channels[descriptor]
            client = self._client_of(*pickle.loads(channel.recv(_LONGEST_QUESTION)))
            channel.send(b"%d" % client._target.number())

    def _client_of(self, name: str, options: dict[str, Any]) -> torch_deploy.Handle:
        assert self.pool
        if (key := repr((name, options))) not in self._functions:
            quoted = urllib.parse.quote(name).replace(".", "%2E")
            function = self.pool.lookup(f"{_WORKER}:functions").attr(quoted).batched(**options)
            self._functions[key] = name, function, function.client()
        return self._functions[key][2]

    def stop_waiting(self) -> None:
        """For a process that leaves. Its workers must not wait for a pool that has not opened."""
        if not self.pool:
            self._is_given_up = True
            for own, _ in self._channels.values():
                own.shutdown(socket.SHUT_RDWR)

    def report(self) -> None:
        for name, function, _ in self._functions.values():
            stats = function.stats()
            waits, runs = stats.wait_seconds.sum, stats.run_seconds.sum
            say(
                f"{name} has had {stats.calls} calls in {stats.batch_sizes.count} batches."
                f" The calls have waited {waits:.3f} s and run {runs:.3f} s in all."
            )

    def close(self) -> None:
        """Ends each lifespan. The supervisor sets a limit to this."""
        if self._opening:
            self._opening.join()
        if self.pool:
            with self.pool, contextlib.suppress(torch_deploy.PoolError):
                self.pool.lookup(f"{_WORKER}:stop").call_all()
