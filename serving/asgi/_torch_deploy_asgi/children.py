"""One of the server's processes, as the supervisor sees it."""

import ctypes
import json
import os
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
}


class Child:
    def __init__(self, settings: Settings, rows: list[Row], order: Order) -> None:
        self.settings, self.rows = settings, rows
        for row in rows:
            row.clear()
            row.order, row.state = order, State.STARTING
        # For each worker: its count of heartbeats, and for how long that has not changed.
        self._silences = [(0, 0.0)] * len(rows)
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
        for at, row in enumerate(self.rows):
            count, silence = self._silences[at]
            is_silent = row.state >= State.STARTED and row.heartbeats == count
            self._silences[at] = row.heartbeats, silence + seconds_passed if is_silent else 0

    def fault(self, patience: float) -> str | None:
        """Why it must be replaced, if it must."""
        if fault := self.rows[0].fault:
            return _FAULTS[Fault(fault)]
        if (status := self.status()) is not None:
            cause = signal.strsignal(-status) if status < 0 else f"status {status}"
            return f"has ended ({cause})"
        if any(silence > patience for _, silence in self._silences):
            return f"has a worker that has not answered for {patience} s"
        return None

    def has_left(self, patience: float) -> bool:
        """After it has been told to. It is killed if it lingers with no request to finish."""
        if self.status() is not None:
            return True
        pairs = zip(self.rows, self._silences, strict=True)
        if any(row.state >= State.STARTED and silence <= patience for row, (_, silence) in pairs):
            self._idle_since = None
            return False
        self._idle_since = self._idle_since or time.monotonic()
        have_all_ended = all(row.state == State.ENDED for row in self.rows)
        allowed = _SECONDS_TO_EXIT if have_all_ended else _SECONDS_TO_START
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
