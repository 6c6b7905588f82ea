"""Starts one way of serving, and measures its turns.

Each of a contender's processes prints "ready" when it has warmed up. For each line of input, which
holds a number of seconds, it serves for that long, checks every answer, and prints its latencies
as JSON. It exits when its input ends.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import memory
from benchmarks.throughput.results import OURS, Samples

_HERE = Path(__file__).parent


class Contender:
    def __init__(self, kind: str, device: str, workers: int, samples: Samples) -> None:
        self._kind, self._device, self._workers, self._samples = kind, device, workers, samples
        self._processes: list[subprocess.Popen[str]] = []

    def start(self, folder: Path, tolerance: float, free_threaded_python: str | None) -> None:
        environment = {**os.environ, "OMP_NUM_THREADS": "1"}
        program = [sys.executable, str(_HERE / "peer.py"), self._kind]
        if self._kind == OURS:
            program = [str(_HERE / "pool")]
        if self._kind.endswith("threads"):  # Their best setting, which our pool makes by itself.
            environment.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
        if self._kind == "free-threads" and free_threaded_python:
            program[0] = free_threaded_python
            environment["PYTHONPATH"] = str(_HERE.parents[1])
        command = [*program, *map(str, (folder, self._device, self._workers, tolerance))]

        self._memory_before = memory.shared_mib(), self._gpu_mib()
        start, pipe = time.monotonic(), subprocess.PIPE
        for _ in range(self._workers if self._kind == "processes" else 1):
            self._processes.append(
                subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)
            )
        self._read_lines()
        self._samples.start_up_seconds.append(time.monotonic() - start)

    def take_turn(self, seconds: float) -> None:
        for process in self._processes:
            print(seconds, file=process.stdin, flush=True)
        reports = [json.loads(line) for line in self._read_lines()]
        latencies = sorted(1000 * each for report in reports for each in report["latencies"])
        rate = sum(len(report["latencies"]) / report["seconds"] for report in reports)
        self._samples.requests_per_second.append(rate)
        self._samples.p50_ms.append(latencies[int(0.5 * len(latencies))])
        self._samples.p99_ms.append(latencies[int(0.99 * len(latencies))])

    def measure_memory(self) -> None:
        """Before any other contender starts."""
        shared_before, gpu_before = self._memory_before
        own = sum(memory.anonymous_mib(process.pid) for process in self._processes)
        self._samples.host_mib.append(own + memory.shared_mib() - shared_before)
        self._samples.gpu_mib.append(self._gpu_mib() - gpu_before)

    def ask_to_stop(self) -> None:
        for process in self._processes:
            assert process.stdin
            process.stdin.close()

    def wait(self) -> None:
        for process in self._processes:
            if process.wait():
                sys.exit(f"{self._kind} exited with {process.returncode}")

    def _gpu_mib(self) -> float:
        return memory.gpu_mib() if self._device == "cuda" else 0

    def _read_lines(self) -> list[str]:
        lines = [process.stdout.readline() for process in self._processes if process.stdout]
        return lines if all(lines) else sys.exit(f"{self._kind} failed")
