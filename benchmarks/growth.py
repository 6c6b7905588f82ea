"""Whether time and memory grow faster than the work: each job at one size, and at ten times it."""

import argparse
import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch_deploy

# Prepares up to its `yield`, and is measured from there to its end.
Job = Callable[[torch_deploy.Pool, int], Iterator[None]]


def rows_of_one_tensor(count: int) -> list[Any]:
    return list(torch.zeros(count, 16))


def separate_tensors(count: int) -> list[Any]:
    return [torch.zeros(16) for _ in range(count)]


def handles_beside_one_list(count: int) -> list[Any]:
    shared = list(range(count))
    return [(shared, threading.Lock()) for _ in range(count)]


def result_with(make: Callable[[int], list[Any]]) -> Job:
    def job(pool: torch_deploy.Pool, count: int) -> Iterator[None]:
        yield
        pool.submit(make, count).result()
        pool.lookup(abs).call_all(0)  # which waits until they have been let go

    return job


def dropped_replicas(pool: torch_deploy.Pool, count: int) -> Iterator[None]:
    objects = [pool.replicate(dict) for _ in range(count)]
    yield
    del objects
    pool.lookup(abs).call_all(0)


def rows_as_arguments(pool: torch_deploy.Pool, count: int) -> Iterator[None]:
    yield
    list(pool.map(len, torch.zeros(count, 256)))


def waiting_behind(hold: Callable[[torch_deploy.Pool, torch_deploy.Replicated], Any]) -> Job:
    """As many calls wait as the holder makes."""

    def job(pool: torch_deploy.Pool, count: int) -> Iterator[None]:
        yield
        model = pool.replicate(range, (count + 1,))
        with pool.acquire_at(0), hold(pool, model) as step:
            waiting = [model.attr("count").submit(0) for _ in range(count)]
            for _ in range(count):
                step()
        for future in waiting:
            future.result()

    return job


@contextlib.contextmanager
def lease(pool: torch_deploy.Pool, model: torch_deploy.Replicated) -> Iterator[Callable[[], Any]]:
    with pool.acquire() as python:
        yield python.local(model).attr("__len__")


@contextlib.contextmanager
def stream(pool: torch_deploy.Pool, model: torch_deploy.Replicated) -> Iterator[Callable[[], Any]]:
    with model.attr("__iter__").stream() as items:
        next(items)
        yield items.__next__


JOBS: dict[str, Job] = {
    "replicated objects dropped": dropped_replicas,
    "a result of separate tensors": result_with(separate_tensors),
    "a result of one tensor's rows": result_with(rows_of_one_tensor),
    "a result of handles": result_with(handles_beside_one_list),
    "one tensor's rows, a call for each": rows_as_arguments,
    "calls waiting behind leases": waiting_behind(lease),
    "calls waiting behind a stream": waiting_behind(stream),
}


def peak_mib() -> float:
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def measure(job: Job, pool: torch_deploy.Pool, count: int) -> tuple[float, float]:
    """Returns the processor's milliseconds, and how far the process's memory rose."""
    steps = job(pool, count)
    next(steps)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    start, memory = time.process_time(), peak_mib()
    next(steps, None)
    return 1000 * (time.process_time() - start), peak_mib() - memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2000)
    size = parser.parse_args().size
    print(f"| job | ms for {size:,} | for {10 * size:,} | ratio | MiB | MiB |\n" + "|---" * 6 + "|")
    with torch_deploy.Pool(2) as pool:
        pool.lookup(separate_tensors).call_all(1)
        for name, job in JOBS.items():
            (small, less), (large, more) = (measure(job, pool, n) for n in (size, 10 * size))
            times = f"{small:,.0f} | {large:,.0f} | {large / small:.1f}"
            print(f"| {name} | {times} | {less:.0f} | {more:.0f} |", flush=True)


if __name__ == "__main__":
    main()
