"""Empty calls a second, through our pool and through ThreadPoolExecutor, in turns."""

import argparse
import collections
import os
import queue
import statistics
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import torch_deploy

UNDER_WAY = 64
Submit = Callable[[], Future[None]]


def nothing() -> None:
    pass


def in_order(submit: Submit, count: int) -> None:
    futures = collections.deque(submit() for _ in range(UNDER_WAY))
    for _ in range(count - UNDER_WAY):
        futures.popleft().result()
        futures.append(submit())
    for future in futures:
        future.result()


def with_callbacks(submit: Submit, count: int) -> None:
    done: queue.SimpleQueue[Future[None]] = queue.SimpleQueue()
    for number in range(count + UNDER_WAY):
        if number >= UNDER_WAY:
            done.get().result()
        if number < count:
            submit().add_done_callback(done.put)


def measure(
    drive: Callable[[Submit, int], None], submit: Submit, count: int
) -> tuple[float, float]:
    """Calls a second, and the microseconds of CPU time that all threads spend on a call."""
    start, cpu_start = time.perf_counter(), time.process_time()
    drive(submit, count)
    return count / (time.perf_counter() - start), (time.process_time() - cpu_start) / count * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--interpreters", type=int, default=min(os.cpu_count() or 2, 5) - 1 or 1)
    options = parser.parse_args()
    with (
        torch_deploy.Pool(options.interpreters) as pool,
        ThreadPoolExecutor(1) as one,
        ThreadPoolExecutor(4) as four,
    ):
        ways: list[Submit] = [
            lambda: pool.submit(nothing),
            lambda: one.submit(nothing),
            lambda: four.submit(nothing),
        ]
        for drive in (in_order, with_callbacks):
            rounds = [
                [measure(drive, submit, options.calls) for submit in ways]
                for _ in range(options.rounds)
            ]
            columns = list(zip(*rounds, strict=True))
            ours, *peers = (statistics.median(rate for rate, _ in each) for each in columns)
            best, cpu_time = max(peers), statistics.median(cpu for _, cpu in columns[0])
            print(
                f"{drive.__name__}: {ours:,.0f} against {best:,.0f}, ratio {ours / best:.2f},"
                f" {cpu_time:.1f} µs of CPU time a call"
            )


if __name__ == "__main__":
    main()
