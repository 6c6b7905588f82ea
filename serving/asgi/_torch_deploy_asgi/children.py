"""One of the server's processes, as the supervisor sees it."""

import ctypes
import json
import os
import platform
import signal
import subprocess
import sys
import time

from _torch_deploy_asgi.settings import Settings
from _torch_deploy_asgi.worker_table import Fault, Order, Row, State, new_memory_file

_PR_SET_PDEATHSIG = 1
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[2:]; from _torch_deploy_asgi.process import main; main()"
)
# How long a process that has been told to leave may stay once no worker has a request: for
# start-ups that are about to finish, and for atexit functions and threads.
_SECONDS_TO_START, _SECONDS_TO_EXIT = 3, 30
_FAULTS = {
    Fault.START_FAILED: "could not start the app, as logged above",
    Fault.OUT_OF_MEMORY: "has run out of memory",
    Fault.GPU_LOST: "can no longer use its GPU",
    Fault.BATCHES_LOST: "has lost a batch interpreter",
}


class Child:
    def __init__(self, settings: Settings, table: list[Row], order: Order) -> None:
        self.settings = settings
        self.rows = [table[index] for index in settings.rows]
        self._batch_rows = [table[index] for index in settings.batch_rows]
        for row in (*self.rows, *self._batch_rows):
            row.clear()
        for row in self.rows:
            row.order, row.state = order, State.STARTING
        # For each interpreter: its count of heartbeats, and for how long that has not changed.
        self._silences = dict.fromkeys((*self.rows, *self._batch_rows), (0, 0.0))
        self._idle_since: float | None = None
        self._process = _spawn(settings)
        self.pid = self._process.pid

    def tell(self, order: Order) -> None:
        for row in self.rows:
            row.order = max(row.order, order)

    def started_workers(self) -> int:
        return sum(row.starts > 0 for row in self.rows)

    def has_started(self) -> bool:
        return self.started_workers() == len(self.rows)

    def status(self) -> int | None:
        if self._process.poll() is not None:
            for row in self.rows:
                row.state = State.ENDED
        return self._process.returncode

    def send_signal(self, number: int) -> None:
        self._process.send_signal(number)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def note_heartbeats(self, seconds_passed: float) -> None:
        for row, (count, silence) in self._silences.items():
            is_silent = row.state >= State.STARTED and row.heartbeats == count
            self._silences[row] = row.heartbeats, silence + seconds_passed if is_silent else 0

    def fault(self, patience: float) -> str | None:
        """Why it must be replaced, if it must."""
        if fault := self.rows[0].fault:
            return _FAULTS[Fault(fault)]
        if (status := self.status()) is not None:
            cause = signal.strsignal(-status) if status < 0 else f"status {status}"
            return f"has ended ({cause})"
        for kind, rows in ("a worker", self.rows), ("a batch interpreter", self._batch_rows):
            if any(self._has_hung(row, patience) for row in rows):
                return f"has {kind} that has not answered for {patience} s"
        return None

    def _has_hung(self, row: Row, patience: float) -> bool:
        return self._silences[row][1] > patience

    def has_left(self, patience: float) -> bool:
        """After it has been told to. It is killed if it lingers with no request to finish."""
        if self.status() is not None:
            return True
        alive = (
            row.state >= State.STARTED and not self._has_hung(row, patience) for row in self.rows
        )
        # Workers would wait for ever for the batch of an interpreter that has hung.
        if any(alive) and not any(self._has_hung(row, patience) for row in self._batch_rows):
            self._idle_since = None
            return False
        self._idle_since = self._idle_since or time.monotonic()
        have_all_ended = all(row.state == State.ENDED for row in self.rows)
        is_starting = any(row.state == State.STARTING for row in self._batch_rows)
        allowed = _SECONDS_TO_EXIT if have_all_ended and not is_starting else _SECONDS_TO_START
        if time.monotonic() > self._idle_since + allowed:
            self._process.kill()
        return False


def _spawn(settings: Settings) -> subprocess.Popen[bytes]:
    prctl = ctypes.CDLL(None).prctl

    def prepare() -> None:
        prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != settings.supervisor_pid:
            os._exit(1)
        # Until the process has its handlers.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())

    variables = {"CUDA_VISIBLE_DEVICES": settings.device} if settings.device else {}
    if platform.machine() == "aarch64":
        # Each interpreter's libc10 takes static TLS there. A later entry wins, so the user's holds.
        tunables = "glibc.rtld.optional_static_tls=131072", os.environ.get("GLIBC_TUNABLES")
        variables["GLIBC_TUNABLES"] = ":".join(filter(None, tunables))
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    # The settings may hold a password, which other users could read on a command line.
    with open(new_memory_file(b"torch_deploy settings"), "w") as file:
        json.dump(settings._asdict(), file)
        file.seek(0)
        return subprocess.Popen(
            [sys.executable, *flags, "-c", _PROGRAM, str(file.fileno()), *sys.path],
            env=os.environ | variables,
            pass_fds=(file.fileno(), settings.listener, settings.table),
            preexec_fn=prepare,
        )
