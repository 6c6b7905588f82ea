"""One of the server's processes: a pool whose interpreters each run one worker, and then end."""

import json
import os
import signal
import socket
import sys
import time
from dataclasses import dataclass
from typing import Any

import torch_deploy

from _torch_deploy_asgi import entries, gpu
from _torch_deploy_asgi.batch_pool import BatchPool
from _torch_deploy_asgi.settings import Settings, say
from _torch_deploy_asgi.worker_table import Fault, Order, Row, State, WorkerTable

_TICK_SECONDS = 0.05
_LONGEST_BACK_OFF = 30


@dataclass
class _Slot:
    """The place of one worker, and of those that replace it."""

    index: int
    row: Row
    call: torch_deploy.Future | None = None
    starts_before: int = 0
    start_at: float = 0
    back_off: float = 0


def _exit_after_crash(call: torch_deploy.Future | None) -> None:
    """At once, since the other workers would go on taking connections until the process ends."""
    if call and not call.cancelled() and isinstance(call.exception(), torch_deploy.PoolBroken):
        say(str(call.exception()))
        os._exit(1)


def _check_has_gpu(pool: torch_deploy.Pool) -> None:
    if "cpu" in pool.lookup("torch_deploy:current_device").call_all():
        cause = "torch finds none" if gpu.has_driver() else "this machine has no NVIDIA driver"
        raise RuntimeError(f"--cuda-graphs needs a GPU, and {cause}.")


class _Process:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        rows = WorkerTable(settings.table).rows()
        self._slots = [_Slot(index, rows[at]) for index, at in enumerate(settings.rows)]
        self._first_row = self._slots[0].row
        self._batch_rows = [rows[at] for at in settings.batch_rows]
        self._batches = BatchPool(settings, self._batch_rows, self._open_pool)
        self._needs_gpu = bool(settings.device) and gpu.has_driver()
        self._wants_report = False

    def take_signals(self) -> None:
        """This is the workers' parent, so it passes on what uvicorn's supervisor would get.

        A stop goes through the table: Ctrl-C reaches the supervisor too, and must count once.
        """
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, lambda *_: setattr(self._first_row, "wants_stop", True))
        for number in signal.SIGHUP, signal.SIGTTIN, signal.SIGTTOU:
            signal.signal(number, lambda number, _: os.kill(self._settings.supervisor_pid, number))
        signal.signal(signal.SIGUSR1, lambda *_: setattr(self, "_wants_report", True))
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def _open_pool(self, size: int, **options: Any) -> torch_deploy.Pool:
        threads = 0 if "OMP_NUM_THREADS" in os.environ else 1
        devices = ["cuda:0"] * self._needs_gpu
        return torch_deploy.Pool(size, devices=devices, intra_op_threads=threads, **options)

    def run(self) -> None:
        if self._settings.device and not self._needs_gpu:
            say("--devices names a GPU, but this machine has no NVIDIA driver.")
        gpu.start_context()
        self._batches.open(self._settings.batch_interpreters_at_once)
        try:
            pool = self._open_pool(len(self._slots), max_tasks_per_child=1)
            if self._settings.cuda_graphs:
                _check_has_gpu(pool)
        except Exception as error:
            self._first_row.fault = Fault.START_FAILED
            sys.exit(f"torch-deploy: The interpreters cannot start: {error}")
        with pool:
            self._keep_workers(pool)
            # This closes the listener but keeps its number, which a late worker may still copy.
            with socket.socket() as unused:
                os.dup2(unused.fileno(), self._settings.listener, inheritable=False)
            pool.shutdown(wait=False, cancel_futures=True)
            while any(slot.row.state != State.ENDED for slot in self._slots):
                for slot in self._slots:
                    if not slot.call or slot.call.done():
                        _exit_after_crash(slot.call)
                        slot.row.state = State.ENDED
                self._batches.stop_waiting()
                self._tick(pool)
            self._batches.close()

    def _keep_workers(self, pool: torch_deploy.Pool) -> None:
        """Until the supervisor tells the process to leave, as it does after a fault."""
        watch, serve = gpu.GpuWatch(), pool.lookup(entries.serve)
        while self._first_row.order < Order.DRAIN:
            for slot in self._slots:
                if slot.call and slot.call.done():
                    _exit_after_crash(slot.call)
                    self._note_end(slot, slot.call)
                if not (slot.call or self._first_row.fault) and time.monotonic() >= slot.start_at:
                    slot.row.state, slot.starts_before = State.STARTING, slot.row.starts
                    channel = self._batches.new_channel(slot.index)
                    slot.call = serve.submit(self._settings, slot.index, channel)
                self._batches.open(slot.row.batch_interpreters_wanted)
            self._first_row.fault = self._first_row.fault or self._batches.fault
            if not self._first_row.fault and (error := watch.sticky_error()):
                say(f"{error} has made the GPU unusable for all of process {os.getpid()}.")
                self._first_row.fault = Fault.GPU_LOST
            self._tick(pool)

    def _note_end(self, slot: _Slot, call: torch_deploy.Future) -> None:
        slot.call, slot.row.state = None, State.ENDED
        slot.row.ends += 1
        if self._first_row.order >= Order.DRAIN:
            return
        name = f"Worker {self._settings.numbers[slot.index]}"
        if error := call.exception():
            say(f"{name} has failed: {error.__cause__ or error}")
        if not slot.row.starts:
            fault = Fault.START_FAILED if error else call.result() or Fault.START_FAILED
            self._first_row.fault = self._first_row.fault or fault
            return
        has_started = slot.row.starts > slot.starts_before
        slot.back_off = 0 if has_started else min(2 * slot.back_off or 0.25, _LONGEST_BACK_OFF)
        slot.start_at = time.monotonic() + slot.back_off
        if not has_started:
            say(f"{name} could not start again. The next try is in {slot.back_off:g} s.")

    def _tick(self, pool: torch_deploy.Pool) -> None:
        self._batches.answer_workers(_TICK_SECONDS)
        self._batches.watch()
        if self._wants_report:
            self._wants_report = False
            for row in (*(slot.row for slot in self._slots), *self._batch_rows):
                row.reports += 1
            _report("Interpreter", pool)
            if self._batches.pool:
                _report("Batch interpreter", self._batches.pool)
                self._batches.report()


def _report(kind: str, pool: torch_deploy.Pool) -> None:
    for index, stack in enumerate(pool.stacks()):
        say(f"{kind} {index} of process {os.getpid()}:\n{stack or 'is idle'}")
    if (stats := pool.stats()).graph_calls:
        say(f"{kind}s have replayed {stats.graph_replays} of {stats.graph_calls} calls as graphs.")


def main() -> None:
    with open(int(sys.argv[1])) as file:
        settings = Settings(**json.load(file))
    sys.argv = settings.argv
    for descriptor in settings.listener, settings.table:
        os.set_inheritable(descriptor, False)
    process = _Process(settings)
    process.take_signals()
    process.run()
