"""What every interpreter of the server does, whether it takes connections or runs batches."""

import contextlib
import gc
import logging
import multiprocessing
import threading
from collections.abc import Iterator
from typing import Any, Self

import torch_deploy

from _torch_deploy_asgi.load_turns import LoadTurns
from _torch_deploy_asgi.settings import Settings
from _torch_deploy_asgi.worker_table import State, WorkerTable

# Tools take this line of uvicorn's log to mean that a worker serves, and count it.
STARTED_MESSAGE = "Application startup complete."
_HEARTBEAT_SECONDS = 0.25
_NEVER = 1 << 20
_log = logging.getLogger("uvicorn.error")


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


class Member:
    """A context manager around the app's life in this interpreter, from before its import."""

    def __init__(self, settings: Settings, row: int, number: int) -> None:
        self._settings, self._number = settings, number
        self.table = WorkerTable(settings.table)
        self.row = self.table.rows()[row]
        self._ends_before = self.row.ends
        self._loading = contextlib.ExitStack()
        self._has_ended = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="heartbeat", daemon=True)
        self._sharing = threading.Thread(target=self._share_at_start, name="sharing", daemon=True)

    def __enter__(self) -> Self:
        # The pool numbers its own interpreters only, and the server may have several pools.
        vars(multiprocessing.current_process()).update(
            _name=f"SpawnProcess-{self._number}", _identity=(self._number,)
        )
        lock = f"/proc/{self._settings.supervisor_pid}"
        turns = LoadTurns(lock, self._share, from_the_start=self._settings.loads_in_turns)
        self._loading.enter_context(turns)
        self._loading.enter_context(_without_full_collections())
        self._heart.start()
        self.row.heart_thread = self._heart.native_id or 0
        return self

    def finish_loading(self) -> None:
        self._loading.close()
        self.row.state = State.STARTED
        # It takes seconds on a GPU, and is safe beside requests.
        self._sharing.start()

    def wait_until_shared(self) -> None:
        if self._sharing.is_alive():
            self._sharing.join()

    def __exit__(self, *exception: Any) -> None:
        try:
            self._loading.__exit__(*exception)
        finally:
            self.wait_until_shared()
            self._has_ended.set()
            self._heart.join()
            if not self.was_killed():  # Its silence from now on is no hang.
                self.row.state = State.ENDED

    def was_killed(self) -> bool:
        """A kill is an exception in the interpreter, which an event loop logs and survives."""
        return self.row.ends != self._ends_before

    def _beat(self) -> None:
        """On a thread, as in uvicorn: a busy loop has hung only if it keeps the GIL."""
        reports = self.row.reports
        while not self._has_ended.wait(_HEARTBEAT_SECONDS) and not self.was_killed():
            self.row.heartbeats += 1
            if reports != (reports := self.row.reports) and self.row.state >= State.STARTED:
                threading.Thread(target=self._report, daemon=True).start()

    def _share(self) -> None:
        sizes = torch_deploy.share_models(cuda_graphs=self._settings.cuda_graphs)
        self.row.shared_bytes, self.row.private_bytes = sizes

    def _share_at_start(self) -> None:
        try:
            self._share()
        finally:
            self.row.has_shared = True

    def _report(self) -> None:
        self._share()
        sizes = self.row.shared_bytes / 2**20, self.row.private_bytes / 2**20
        _log.info(
            "Worker %d has %.0f MiB of shared weights, and %.0f of its own.", self._number, *sizes
        )
