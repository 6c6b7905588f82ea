"""One Python process of the throughput benchmark. throughput.py describes the protocol."""

import json
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy
import torch

from benchmarks.workloads import Workload, make_request

Serve = Callable[[torch.Tensor], torch.Tensor]
CALLERS_PER_WORKER = 2
WARM_UP_REQUESTS = 10


def on_own_stream(workload: Workload) -> Callable[[], Serve]:
    """Returns what a thread calls to get ready."""
    if workload.device == "cpu":
        return lambda: workload
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    return lambda: torch.cuda.set_stream(stream) or workload


def thread_callers(case: tuple[str, str, str], workers: int) -> list[Callable[[], Serve]]:
    """Threads share one model, each on a stream of its own."""
    workload = Workload(*case)
    return [on_own_stream(workload) for _ in range(workers)]


def pool_callers(case: tuple[str, str, str], workers: int) -> list[Callable[[], Serve]]:
    import torch_deploy

    pool = torch_deploy.Pool(workers, devices=case[1])
    model = pool.replicate("benchmarks.workloads:Workload", case, share="parameters")
    for _ in range(WARM_UP_REQUESTS):
        model.call_all(make_request(case[0]))
    return [lambda: model] * (CALLERS_PER_WORKER * workers)


def main(kind: str, name: str, device: str, precision: str, *rest: str) -> None:
    workers, seconds, tolerance, folder = int(rest[0]), float(rest[1]), float(rest[2]), rest[3]
    torch.set_num_threads(1)
    request = make_request(name)
    expected = numpy.fromfile(f"{folder}/expected", numpy.float32).reshape(request.shape)
    make_callers = {"threads": thread_callers, "python-pool": pool_callers}[kind]
    callers = make_callers((name, device, precision), workers)

    def serve_while(get_ready: Callable[[], Serve], goes_on: Callable[[int], Any]) -> list[float]:
        serve, latencies = get_ready(), list[float]()
        while goes_on(len(latencies)):
            start = time.perf_counter()
            answer = serve(request)
            latencies.append(time.perf_counter() - start)
            if not abs(answer.numpy() - expected).max() <= tolerance:
                raise AssertionError("an answer differs from plain PyTorch's")
        return latencies

    with ThreadPoolExecutor(len(callers)) as threads:
        list(threads.map(lambda c: serve_while(c, lambda n: n < WARM_UP_REQUESTS), callers))
        print("ready", flush=True)
        sys.stdin.readline()
        start = time.monotonic()
        end = start + seconds
        runs = list(
            threads.map(lambda c: serve_while(c, lambda _: time.monotonic() < end), callers)
        )
    latencies = [latency for run in runs for latency in run]
    print(json.dumps({"seconds": time.monotonic() - start, "latencies": latencies}), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
