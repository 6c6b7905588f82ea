"""The time of one round trip, through our pool and through ProcessPoolExecutor, in turns."""

import argparse
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
import torch_deploy


def echo(value: Any) -> Any:
    return value


def median_microseconds(call: Callable[[Any], Any], make: Callable[[], Any], count: int) -> float:
    times = []
    for _ in range(count):
        # A new one each time, as requests are: torch moves a tensor to shared memory only once.
        value = make()
        answer = None  # Freeing the last one is no part of this round trip.
        start = time.perf_counter()
        answer = call(value)
        times.append(time.perf_counter() - start)
        if not (answer is None if value is None else torch.equal(answer, value)):
            raise AssertionError("the answer differs from what was sent")
    return 1e6 * statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)
    values: dict[str, Callable[[], Any]] = {
        "nothing": lambda: None,
        "a 4 MB tensor": lambda: torch.rand(1_000_000),
    }
    spawn = multiprocessing.get_context("spawn")
    with torch_deploy.Pool(1) as pool, ProcessPoolExecutor(1, spawn) as processes:
        ways: dict[str, Callable[[Any], Any]] = {
            "ProcessPoolExecutor": lambda value: processes.submit(echo, value).result(),
            "pool.submit(f, x).result()": lambda value: pool.submit(echo, value).result(),
            "replicated(x)": (replicated := pool.replicate(echo, (echo,))),
            "replicated(lend(x))": lambda value: replicated(
                value if value is None else torch_deploy.lend(value)
            ),
        }
        print("| sending | through | microseconds (range) | times quicker |\n" + "|---" * 4 + "|")
        for name, make in values.items():
            rounds = [
                [median_microseconds(call, make, options.calls) for call in ways.values()]
                for _ in range(options.rounds)
            ]
            peer = statistics.median(times[0] for times in rounds)
            for way, times in zip(ways, zip(*rounds, strict=True), strict=True):
                median = statistics.median(times)
                spread = f"{median:,.0f} ({min(times):,.0f} to {max(times):,.0f})"
                print(f"| {name} | {way} | {spread} | {peer / median:.1f} |", flush=True)


if __name__ == "__main__":
    main()
