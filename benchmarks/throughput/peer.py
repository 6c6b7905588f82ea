"""One Python process of the throughput benchmark. contenders.py describes the protocol."""

import argparse
import functools
import gc
import json
import multiprocessing
import queue
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import astuple, dataclass
from multiprocessing.synchronize import Barrier
from typing import Any

import numpy
import torch

from benchmarks.throughput.workloads import Workload, make_request

# Serves until that time.monotonic(), and returns the latencies.
Turn = Callable[[float], list[float]]
REQUESTS_PER_WORKER = 2
WARM_UP_REQUESTS = 10
_child_serve: Workload | None = None


@dataclass
class Case:
    folder: str
    device: str
    workers: int
    tolerance: float

    def __post_init__(self) -> None:
        self.request = make_request()
        self._expected = numpy.fromfile(f"{self.folder}/expected", numpy.float32)

    def __reduce__(self) -> tuple[Any, ...]:
        # With the arrays it would not fit in a pipe, and children would start one by one.
        return Case, astuple(self)

    def check(self, answer: Any) -> None:
        if not abs(answer.ravel() - self._expected).max() <= self.tolerance:
            raise AssertionError("an answer differs from plain PyTorch's")

    def load(self) -> Workload:
        return Workload(self.folder, self.device)

    def warmed_up(self, workload: Workload) -> Workload:
        for _ in range(WARM_UP_REQUESTS):
            workload(self.request)
        return workload

    def call_in_a_loop(self, serve: Workload, end: float) -> list[float]:
        latencies = []
        while (start := time.monotonic()) < end:
            answer = serve(self.request)
            latencies.append(time.monotonic() - start)
            self.check(answer.numpy())
        return latencies

    def keep_submitting(self, submit: Callable[[], Future[Any]], end: float) -> list[float]:
        """Sends a new request for each answer, so that a worker finds its next one waiting."""
        answered: queue.SimpleQueue[tuple[float, Future[Any]]] = queue.SimpleQueue()

        def send() -> None:
            sent = time.monotonic()
            submit().add_done_callback(lambda done: answered.put((time.monotonic() - sent, done)))

        latencies, waiting = [], REQUESTS_PER_WORKER * self.workers
        for _ in range(waiting):
            send()
        while waiting:
            latency, done = answered.get()
            if time.monotonic() < end:
                send()
            else:
                waiting -= 1
            latencies.append(latency)
            self.check(numpy.asarray(done.result()))
        return latencies


def one_process(case: Case) -> Turn:
    return functools.partial(case.call_in_a_loop, case.warmed_up(case.load()))


def threads(case: Case) -> Turn:
    """They share one model, each on a stream of its own."""
    torch.backends.cuda.enable_cudnn_sdp(False)  # In one process, as for our pool.
    workload = case.load()
    workers = []
    for _ in range(case.workers):
        thread = ThreadPoolExecutor(1)
        if case.device == "cuda":
            torch.cuda.synchronize()
            thread.submit(torch.cuda.set_stream, torch.cuda.Stream())
        workers.append((thread, thread.submit(case.warmed_up, workload).result()))

    def turn(end: float) -> list[float]:
        runs = [thread.submit(case.call_in_a_loop, serve, end) for thread, serve in workers]
        return [latency for run in runs for latency in run.result()]

    return turn


def free_threads(case: Case) -> Turn:
    if getattr(sys, "_is_gil_enabled", lambda: True)():
        sys.exit(f"{sys.executable} runs with a GIL. Name a free-threaded Python.")
    return threads(case)


def _start_child(case: Case, workload: Workload | None, all_ready: Barrier) -> None:
    global _child_serve
    _child_serve = case.warmed_up(workload or case.load())
    all_ready.wait()


def _serve_in_child(request: Any) -> Any:
    assert _child_serve
    return _child_serve(torch.from_numpy(request)).numpy()


def process_pool(method: str, case: Case) -> Turn:
    context = multiprocessing.get_context(method)
    # CUDA does not survive a fork, so on the GPU each child loads the model.
    workload = case.load() if (method, case.device) == ("fork", "cpu") else None
    gc.freeze()  # Collections in the children would copy the parent's pages.
    start = (case, workload, context.Barrier(case.workers))
    pool = ProcessPoolExecutor(case.workers, context, _start_child, start)
    # An array is quicker to send than a tensor, which gets a shared memory file each time.
    submit = functools.partial(pool.submit, _serve_in_child, case.request.numpy())
    case.keep_submitting(submit, 0)
    return functools.partial(case.keep_submitting, submit)


def python_pool(case: Case) -> Turn:
    import torch_deploy

    pool = torch_deploy.Pool(case.workers, devices=case.device)
    factory = "benchmarks.throughput.workloads:replica"
    model = pool.replicate(factory, (case.folder, case.device))
    for _ in range(WARM_UP_REQUESTS):
        model.call_all(case.request)
    return functools.partial(case.keep_submitting, functools.partial(model.submit, case.request))


KINDS: dict[str, Callable[[Case], Turn]] = {
    "threads": threads,
    "free-threads": free_threads,
    "processes": one_process,
    "spawned-pool": functools.partial(process_pool, "spawn"),
    "forked-pool": functools.partial(process_pool, "fork"),
    "python-pool": python_pool,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("case", nargs=4)
    arguments = parser.parse_args()
    folder, device, workers, tolerance = arguments.case
    case = Case(folder, device, int(workers), float(tolerance))
    turn = KINDS[arguments.kind](case)
    print("ready", flush=True)
    for seconds in sys.stdin:
        start = time.monotonic()
        latencies = turn(start + float(seconds))
        print(json.dumps({"seconds": time.monotonic() - start, "latencies": latencies}), flush=True)


if __name__ == "__main__":
    main()
