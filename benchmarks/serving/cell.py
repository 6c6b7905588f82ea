"""Measures one job under one host, in a process of its own, and saves the Cell as JSON."""

import gc
import itertools
import json
import queue
import sys
import time
from pathlib import Path
from typing import Any

import torch

from benchmarks.memory import gpu_mib
from benchmarks.serving import hosts
from benchmarks.serving.jobs import JOBS
from benchmarks.serving.results import OURS, P99_LIMIT_MS, Cell, Point, ranked

# Of the range of a job's answers, which is narrow with random weights.
TOLERANCE = 0.05


class Load:
    """A closed loop: each answer is checked, and then makes way for the next request."""

    def __init__(self, requests: list[Any], expected: list[float]) -> None:
        self._requests, self._expected = requests, expected
        self._range = max(expected) - min(expected)
        self._order = itertools.cycle(range(len(requests)))
        self.error = 0.0

    def run(self, submit: hosts.Submit, under_way: int, seconds: float) -> tuple[float, float]:
        """Returns the rate, and p99 in ms. An untimed quarter of `seconds` comes first."""
        done: queue.SimpleQueue[Any] = queue.SimpleQueue()
        latencies: list[float] = []

        def send() -> None:
            index, sent = next(self._order), time.perf_counter()
            submit(self._requests[index]).add_done_callback(lambda f: done.put((index, sent, f)))

        for _ in range(under_way):
            send()
        start, end = time.perf_counter() + seconds / 4, None
        last_untimed = start
        while under_way:
            index, sent, future = done.get(timeout=120)
            self._check(index, future.result()[0])
            now = time.perf_counter()
            if end:
                under_way -= 1
                continue
            if now < start:
                last_untimed = now
            else:
                latencies.append(now - sent)
            if now > start + seconds:
                end, under_way = now, under_way - 1
            else:
                send()
        assert end
        return len(latencies) / (end - last_untimed), 1e3 * sorted(latencies)[
            len(latencies) * 99 // 100
        ]

    def _check(self, index: int, answer: float) -> None:
        error = abs(answer - self._expected[index]) / self._range
        if not error <= TOLERANCE:
            raise AssertionError(
                f"Request {index} got {answer}, and {self._expected[index]} alone."
            )
        self.error = max(self.error, error)


def answers_alone(name: str, device: str) -> list[float]:
    torch.backends.cuda.enable_cudnn_sdp(False)
    job = JOBS[name](device)
    return [job([request])[0] for request in job.requests()]


def measure(
    name: str, device: str, host: str, workers: list[int], seconds: float, expected: list[float]
) -> Cell:
    start = (name, device, max(workers))
    server = hosts.Interpreters(*start) if host == OURS else hosts.Peer(host, *start)
    load = Load(JOBS[name].requests(), expected)
    gc.freeze()  # With torch imported, a full collection stalls any host for 100 ms.

    def point(count: int, max_batch: int, under_way: int, seconds: float) -> Point:
        with server.serving(count, max_batch) as submit:
            return Point(count, max_batch, under_way, *load.run(submit, under_way, seconds))

    sweep = []
    for count, max_batch in itertools.product(workers, JOBS[name].BATCHES):
        for depth in (0.5, 1, 2, 4):
            sweep.append(point(count, max_batch, max(int(depth * count * max_batch), 1), seconds))
            print(f"  {sweep[-1]}", file=sys.stderr)
            if sweep[-1].p99_ms > P99_LIMIT_MS and depth >= 2:
                break
    # The best of many short turns has been lucky, so the two best are measured again.
    finals = [point(p.workers, p.max_batch, p.under_way, 4 * seconds) for p in ranked(sweep)[:2]]
    memory = gpu_mib() if device == "cuda" else None
    return Cell(name, host, sweep, ranked(finals)[0], memory, server.replay_share(), load.error)


if __name__ == "__main__":
    file = Path(sys.argv[1])
    order = json.loads(file.read_text())
    file.write_text(
        json.dumps(measure(**order).to_json() if "host" in order else answers_alone(**order))
    )
