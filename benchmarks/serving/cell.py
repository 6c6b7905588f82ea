"""Measures one job under one host, in a process of its own, and saves the Cell as JSON."""

import gc
import itertools
import json
import sys
from pathlib import Path

import torch

from benchmarks.memory import gpu_mib
from benchmarks.serving import hosts, load
from benchmarks.serving.jobs import JOBS
from benchmarks.serving.results import P99_LIMIT_MS, Cell, Point, ranked


def answers_alone(name: str, device: str) -> list[float]:
    torch.backends.cuda.enable_cudnn_sdp(False)
    job = JOBS[name](device)
    return [job([request])[0] for request in job.requests()]


def measure(
    name: str, device: str, host: str, workers: list[int], seconds: float, expected: list[float]
) -> Cell:
    others_mib = gpu_mib() if device == "cuda" else 0
    server, errors = hosts.start(host, name, device, max(workers)), []
    batches = JOBS[name].batches(device)
    # Libraries prepare for each shape at its first use, and a detector's depend on the image.
    server.take_turn(max(workers), batches[0], 2 * max(workers) * batches[0], 2 * seconds)
    gc.freeze()  # With torch imported, a full collection stalls any host for 100 ms.

    def point(count: int, max_batch: int, under_way: int, seconds: float) -> Point:
        start, end = seconds / 4, seconds / 4 + seconds
        answers = server.take_turn(count, max_batch, under_way, end)
        errors.append(load.largest_error(answers, expected))
        found = Point(count, max_batch, under_way, *load.rate_and_p99(answers, start, end))
        print(f"  {found}", file=sys.stderr)
        return found

    def can_meet_limit() -> bool:
        return any(each.p99_ms <= P99_LIMIT_MS for each in sweep)

    def within_limit(last: Point, seconds: float) -> Point:
        """With as many fewer under way as its p99 was too long, and a little more."""
        share = min(0.95 * P99_LIMIT_MS / last.p99_ms, 1) if can_meet_limit() else 1
        return point(last.workers, last.max_batch, max(int(share * last.under_way), 1), seconds)

    sweep: list[Point] = []
    for count, max_batch in itertools.product(workers, batches):
        for depth in (0.5, 1, 2, 4):
            sweep.append(point(count, max_batch, max(int(depth * count * max_batch), 1), seconds))
            # One stall can spoil a short turn's p99, and says nothing of a larger load.
            mean_ms = 1e3 * sweep[-1].under_way / sweep[-1].rate
            if depth >= 1 and sweep[-1].p99_ms > P99_LIMIT_MS and 2 * mean_ms > P99_LIMIT_MS:
                sweep.append(within_limit(sweep[-1], seconds))
                break
    # The best of many short turns has been lucky, so the two best are measured again.
    finals = [within_limit(each, 4 * seconds) for each in ranked(sweep)[:2]]
    if can_meet_limit():
        finals += [within_limit(each, 4 * seconds) for each in finals if each.p99_ms > P99_LIMIT_MS]
    memory = gpu_mib() - others_mib if device == "cuda" else None
    server.stop()
    return Cell(name, host, sweep, ranked(finals)[0], memory, server.replay_share(), max(errors))


if __name__ == "__main__":
    file = Path(sys.argv[1])
    order = json.loads(file.read_text())
    file.write_text(
        json.dumps(measure(**order).to_json() if "host" in order else answers_alone(**order))
    )
