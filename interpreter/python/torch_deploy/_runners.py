"""Threads for the user's callbacks and log sinks, so that a slow one delays no other wait."""

import collections
import contextlib
import threading
import time
import traceback
from collections.abc import Callable

# A job that waits this long behind others may be what they are waiting for.
PATIENCE = 0.05
_IDLE_SECONDS = 1


class Runner:
    """Runs jobs in order. One that `grows` starts more threads while its jobs are stuck."""

    def __init__(self, *, grows: bool) -> None:
        self._grows = grows
        self._changed = threading.Condition()
        self._jobs: collections.deque[Callable[[], object]] = collections.deque()
        self._threads: set[threading.Thread] = set()
        self._running = 0
        self._last_start = time.monotonic()

    def add(self, job: Callable[[], object]) -> None:
        if not self._jobs:
            self._last_start = time.monotonic()
        self._jobs.append(job)

    def tend(self) -> bool:
        """Call after `add`, and then every PATIENCE seconds until it returns False: it is idle."""
        with self._changed:
            if self._jobs:
                self._changed.notify_all()
                if not self._threads and not self._start_thread():
                    self._run_jobs()
                elif self._grows and time.monotonic() - self._last_start > PATIENCE:
                    for _ in range(min(len(self._threads), len(self._jobs))):
                        self._start_thread()
                    self._last_start = time.monotonic()
            return bool(self._jobs or self._running)

    def wait(self) -> None:
        """Until all jobs have run, unless this is one of them."""
        with self._changed:
            if threading.current_thread() not in self._threads:
                self._changed.wait_for(lambda: not self._jobs and not self._running)

    def _start_thread(self) -> bool:
        thread = threading.Thread(target=self._work, name="torch_deploy callbacks", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # Python 3.12 starts none while it exits.
            return False
        self._threads.add(thread)
        return True

    def _work(self) -> None:
        with self._changed:
            while self._changed.wait_for(lambda: self._jobs, _IDLE_SECONDS):
                self._run_jobs()
            self._threads.discard(threading.current_thread())

    def _run_jobs(self) -> None:
        """Lets go of the lock until there are no more."""
        self._running += 1
        self._changed.release()
        with contextlib.suppress(IndexError):  # Another thread has taken the last.
            while self._jobs:
                self._last_start = time.monotonic()
                _run(self._jobs.popleft())
        self._changed.acquire()
        self._running -= 1
        self._changed.notify_all()


def _run(job: Callable[[], object]) -> None:
    try:
        job()
    except BaseException:
        traceback.print_exc()
