"""Starts, replaces and stops the server's processes. It has one thread, and never blocks."""

import collections
import logging
import os
import signal
import socket
import sys
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from _torch_deploy_asgi.children import Child
from _torch_deploy_asgi.settings import Settings
from _torch_deploy_asgi.worker_table import Fault, Order, WorkerTable

_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
# Each starts new processes, with so many more workers.
_RELOAD_SIGNALS = {signal.SIGHUP: 0, signal.SIGTTIN: 1, signal.SIGTTOU: -1}
_TICK_SECONDS = 0.05
_PROGRESS_SECONDS = 10
# A process that has lived so long is replaced at once.
_STEADY_SECONDS = 60
# The longest waits for a replacement: after a crash, and after a start that has failed.
_LONGEST_BACK_OFF = {True: 2, False: 30}
_log = logging.getLogger("uvicorn.error")


class Plan(NamedTuple):
    workers: int
    # For each process: its GPU, or None to leave it all of them.
    devices: list[str | None]
    # In all, or None for as many as each process sees fit.
    batch_interpreters: int | None
    cuda_graphs: bool


@dataclass
class _Slot:
    """The place of one process, and of those that replace it."""

    numbers: list[int]
    batch_numbers: list[int]
    device: str | None
    child: Child | None = None
    start_at: float = 0
    back_off: float = 0


class Supervisor:
    def __init__(self, options: dict[str, Any], listener: socket.socket, plan: Plan) -> None:
        self._options, self._listener, self._plan = options, listener, plan
        self._patience: int = max(options["timeout_worker_healthcheck"], 1)
        self._table = WorkerTable.create()
        self._signals: collections.deque[int] = collections.deque()
        # The processes that serve, and those that will take over once all have started.
        self._serving: list[_Slot] = []
        self._starting: list[_Slot] = []
        self._started_at = self._logged_at = 0.0
        # Those that have been told to leave together, with what to log when they have.
        self._leaving: list[tuple[list[Child], str | None]] = []
        self._loads_in_turns = False
        # By the app that serves. Those of a later process then need not start after its workers.
        self._batch_interpreters_wanted = 0
        self._status: int | None = None
        self._was_signalled = False

    def run(self) -> int:
        """Returns the exit status."""
        ignored = signal.SIGQUIT, signal.SIGUSR2  # as by uvicorn
        for number in (*_STOP_SIGNALS, *_RELOAD_SIGNALS, signal.SIGUSR1, *ignored):
            signal.signal(number, lambda number, frame: self._signals.append(number))
        self._start_all()
        while self._status is None or self._leaving:
            while self._signals:
                self._on_signal(self._signals.popleft())
            for child in self._children():
                # By ticks and not by the clock, which runs on while the whole server is suspended.
                child.note_heartbeats(_TICK_SECONDS)
            if any(child.rows[0].wants_stop for child in self._children()):
                self._stop(0)
            self._watch_starting()
            for slot in self._serving:
                self._watch(slot, Order.SERVE)
            self._watch_leaving()
            time.sleep(_TICK_SECONDS)
        return self._status

    def _children(self) -> list[Child]:
        placed = [slot.child for slot in (*self._serving, *self._starting) if slot.child]
        return placed + [child for children, _ in self._leaving for child in children]

    def _on_signal(self, number: int) -> None:
        if number in _STOP_SIGNALS:
            if self._was_signalled:
                for child in self._children():
                    child.kill()
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
                sys.exit(128 + number)  # The first process of a container is immune.
            self._was_signalled = True
            self._stop(0)
        elif number == signal.SIGUSR1:
            for child in self._children():
                child.send_signal(number)
        elif number in _RELOAD_SIGNALS and self._status is None:
            workers = self._plan.workers + _RELOAD_SIGNALS[signal.Signals(number)]
            if workers < len(self._plan.devices):
                _log.info("Cannot remove an interpreter: each process is down to one.")
                return
            _log.info("Received %s. Starting new workers.", signal.Signals(number).name)
            self._plan = self._plan._replace(workers=workers)
            self._start_all()

    def _start_all(self) -> None:
        """In place of any that are still starting, since those may have read older files."""
        self._dismiss(self._starting, Order.DRAIN)
        workers, devices, wanted, _ = self._plan
        # Each process needs one, unless none are wanted.
        batchers = workers if wanted is None else wanted and max(wanted, len(devices))
        numbers = list(range(1, 1 + workers + batchers))
        step = len(devices)
        self._starting = [
            _Slot(numbers[index:workers:step], numbers[workers + index :: step], device)
            for index, device in enumerate(devices)
        ]
        self._started_at = self._logged_at = time.monotonic()

    def _watch_starting(self) -> None:
        for slot in self._starting:
            child = slot.child
            if child and (fault := child.fault(self._patience)):
                if self._must_take_turns(child):
                    return self._start_all()
                # In the first start, a request may crash a process while others still load.
                may_be_request = child.started_workers() and not self._serving
                if not may_be_request or child.rows[0].fault == Fault.START_FAILED:
                    return self._give_up_start(f"process {child.pid} {fault}")
            self._watch(slot, Order.WAIT if self._serving else Order.SERVE)
        if not self._starting:
            return None
        children = [slot.child for slot in self._starting if slot.child]
        workers = sum(len(slot.numbers) for slot in self._starting)
        started, now = sum(map(Child.started_workers, children)), time.monotonic()
        if started == workers and all(row.has_shared for each in children for row in each.rows):
            self._take_over(children, workers)
        elif now > self._logged_at + _PROGRESS_SECONDS:
            self._logged_at = now
            seconds = now - self._started_at
            _log.info(
                "After %.0f s, %d of %d interpreters have started.", seconds, started, workers
            )
        return None

    def _must_take_turns(self, child: Child) -> bool:
        """SIGKILL is how Linux ends a process for lack of memory."""
        is_short = child.rows[0].fault == Fault.OUT_OF_MEMORY or child.status() == -signal.SIGKILL
        if not is_short or child.has_started() or child.settings.loads_in_turns:
            return False
        _log.warning("Memory ran out while the workers loaded together. They now load in turns.")
        self._loads_in_turns = True
        return True

    def _give_up_start(self, cause: str) -> None:
        consequence = " The old workers go on." if self._serving else ""
        _log.error("Cannot load %s: %s.%s", self._options["app"], cause, consequence)
        self._dismiss(self._starting, Order.DRAIN)
        if self._serving:
            workers = sum(len(slot.numbers) for slot in self._serving)
            self._plan = self._plan._replace(workers=workers)
        else:
            self._stop(1)

    def _take_over(self, children: list[Child], workers: int) -> None:
        for child in children:
            child.tell(Order.SERVE)
        self._dismiss(self._serving, Order.DRAIN, "The old workers have ended.")
        self._serving, self._starting = self._starting, []
        self._batch_interpreters_wanted = children[0].rows[0].batch_interpreters_wanted
        _log.info(
            "Serving %s on %s with %d interpreters.", self._options["app"], self._url(), workers
        )
        for child in children:
            shared = max(row.shared_bytes for row in child.rows) / 2**20
            private = sum(row.private_bytes for row in child.rows) / 2**20
            if shared or private:
                message = (
                    "Process %d shares %.0f MiB of weights, and has %.0f MiB that it cannot share."
                )
                _log.info(message, child.pid, shared, private)

    def _url(self) -> str:
        if self._listener.family == socket.AF_UNIX:
            return f"unix:{self._listener.getsockname()}"
        host, port = self._listener.getsockname()[:2]
        scheme = "https" if self._options["ssl_certfile"] else "http"
        return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"

    def _watch(self, slot: _Slot, order: Order) -> None:
        now = time.monotonic()
        if (child := slot.child) and (fault := child.fault(self._patience)):
            self._must_take_turns(child)
            self._dismiss([slot], Order.DRAIN)
            self._back_off(slot, f"Process {child.pid} {fault}", has_served=child.has_started())
        # The memory of a process that has failed to load is needed for the next try.
        must_wait = any(not child.has_started() for each, _ in self._leaving for child in each)
        if not slot.child and now >= slot.start_at and not must_wait:
            slot.start_at = now
            try:
                slot.child = self._spawn(slot, order)
            except OSError as error:
                self._back_off(slot, f"A process cannot start ({error})", has_served=False)

    def _back_off(self, slot: _Slot, cause: str, *, has_served: bool) -> None:
        now = time.monotonic()
        was_steady = has_served and now > slot.start_at + _STEADY_SECONDS
        slot.back_off = (
            0 if was_steady else min(2 * slot.back_off or 0.25, _LONGEST_BACK_OFF[has_served])
        )
        slot.start_at = now + slot.back_off
        _log.error("%s. Another starts in %g s.", cause, slot.back_off)

    def _spawn(self, slot: _Slot, order: Order) -> Child:
        others = [child.settings for child in self._children()]
        taken = {index for each in others for index in (*each.rows, *each.batch_rows)}
        count = len(slot.numbers)
        indexes = self._table.new_rows(count + len(slot.batch_numbers), taken)
        at_once = self._plan.batch_interpreters or self._batch_interpreters_wanted
        settings = Settings(
            uvicorn=self._options | {"workers": self._plan.workers},
            argv=sys.argv,
            supervisor_pid=os.getpid(),
            listener=self._listener.fileno(),
            table=self._table.descriptor,
            rows=indexes[:count],
            numbers=slot.numbers,
            batch_rows=indexes[count:],
            batch_numbers=slot.batch_numbers,
            batch_interpreters_at_once=min(at_once, len(slot.batch_numbers)),
            cuda_graphs=self._plan.cuda_graphs,
            device=slot.device,
            loads_in_turns=self._loads_in_turns or self._plan.workers == 1,
        )
        return Child(settings, self._table.rows(), order)

    def _dismiss(self, slots: list[_Slot], order: Order, message: str | None = None) -> None:
        """Empties the slots, and the list."""
        children = [slot.child for slot in slots if slot.child]
        for child in children:
            child.tell(order)
        if slots:
            self._leaving.append((children, message))
        while slots:
            slots.pop().child = None

    def _watch_leaving(self) -> None:
        for children, message in self._leaving:
            children[:] = [child for child in children if not child.has_left(self._patience)]
            if message and not children:
                _log.info(message)
        self._leaving = [each for each in self._leaving if each[0]]

    def _stop(self, status: int) -> None:
        if self._status is None:
            _log.info("Stopping.")
            self._status = status
            self._listener.close()
            self._dismiss(self._starting, Order.STOP)
            self._dismiss(self._serving, Order.STOP)
