"""Requests per second, latency, start-up and memory of threads, processes and interpreters.

The kinds take turns, and every answer is checked against plain PyTorch on the CPU. Processes pay
for no IPC here, which flatters them.

A contender's process prints "ready", serves for some seconds once it has read a line, prints its
latencies as JSON, and stays until its input ends, so that its memory can be read.
"""

import argparse
import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import astuple, dataclass
from pathlib import Path

from benchmarks import memory, workloads

HERE = Path(__file__).parent
KINDS = ["threads", "processes", "interpreters", "python-pool"]


@dataclass
class Result:
    requests_per_second: float
    p50_ms: float
    p99_ms: float
    start_up_seconds: float
    host_mib: float
    gpu_mib: float


def commands(kind: str, case: list[str], workers: int, rest: list[str]) -> list[list[str]]:
    peer = [sys.executable, str(HERE / "throughput_peer.py")]
    if kind == "processes":
        return [[*peer, "threads", *case, "1", *rest]] * workers
    program = [str(HERE / "throughput_pool")] if kind == "interpreters" else [*peer, kind]
    return [[*program, *case, str(workers), *rest]]


def read_line(process: "subprocess.Popen[str]") -> str:
    assert process.stdout
    return process.stdout.readline() or sys.exit(f"{process.args!r} failed")


def measure(to_run: list[list[str]], on_gpu: bool) -> Result:
    gpu_before = memory.gpu_mib() if on_gpu else 0
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    pipe = subprocess.PIPE
    start = time.monotonic()
    with contextlib.ExitStack() as running:
        processes = [
            running.enter_context(
                subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)
            )
            for command in to_run
        ]
        for process in processes:
            read_line(process)
        start_up = time.monotonic() - start
        for process in processes:
            print(file=process.stdin, flush=True)
        reports = [json.loads(read_line(process)) for process in processes]
        host = sum(memory.host_mib(process.pid) for process in processes)
        gpu = memory.gpu_mib() - gpu_before if on_gpu else 0
        for process in processes:
            assert process.stdin
            process.stdin.close()
    if failed := [process for process in processes if process.returncode]:
        sys.exit(f"{failed[0].args!r} exited with {failed[0].returncode}")
    rate = sum(len(report["latencies"]) / report["seconds"] for report in reports)
    latencies = sorted(1000 * each for report in reports for each in report["latencies"])
    p50, p99 = (latencies[int(fraction * len(latencies))] for fraction in (0.5, 0.99))
    return Result(rate, p50, p99, start_up, host, gpu)


def print_table(results: dict[str, list[Result]]) -> None:
    medians = {
        kind: Result(*map(statistics.median, zip(*map(astuple, runs), strict=True)))
        for kind, runs in results.items()
    }
    print("| | requests/s (range) | over processes | p50 ms | p99 ms | start-up s", end="")
    print(" | host MiB | GPU MiB |\n" + "|---" * 8 + "|")
    for kind, median in medians.items():
        rates = [run.requests_per_second for run in results[kind]]
        peer = medians.get("processes")
        ratio = f"{median.requests_per_second / peer.requests_per_second:.2f}" if peer else ""
        print(
            f"| {kind} | {median.requests_per_second:,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"
            f" | {ratio} | {median.p50_ms:.1f} | {median.p99_ms:.1f}"
            f" | {median.start_up_seconds:.1f} | {median.host_mib:,.0f} | {median.gpu_mib:,.0f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--models", nargs="+", choices=workloads.TRANSFORMERS, default=["small"])
    parser.add_argument(
        "--precisions", nargs="+", choices=workloads.TOLERANCES, default=["float32"]
    )
    parser.add_argument("--workers", nargs="+", type=int, default=[len(os.sched_getaffinity(0))])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    cells = itertools.product(options.models, options.precisions, options.workers)
    for model, precision, workers in cells:
        print(f"\n{model}, {precision}, {options.device}, {workers} workers\n", flush=True)
        results: dict[str, list[Result]] = {kind: [] for kind in options.kinds}
        with tempfile.TemporaryDirectory() as folder:
            expected = workloads.Workload(model, "cpu", "float32")(workloads.make_request(model))
            expected.numpy().tofile(f"{folder}/expected")
            case = [model, options.device, precision]
            rest = [str(options.seconds), str(workloads.TOLERANCES[precision]), folder]
            for _, kind in itertools.product(range(options.rounds), options.kinds):
                to_run = commands(kind, case, workers, rest)
                results[kind].append(measure(to_run, options.device == "cuda"))
        print_table(results)


if __name__ == "__main__":
    main()
