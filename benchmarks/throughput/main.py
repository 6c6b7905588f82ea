"""Throughput, latency, start-up and memory of every way to run a small model at batch 1.

The kinds start one after another, and then take turns to serve. Every answer is checked against
plain PyTorch on the CPU. Pools have two requests under way for each worker, so their latency
includes a wait. Start-up ends after ten requests to each worker.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

from benchmarks.throughput import workloads
from benchmarks.throughput.contenders import Contender
from benchmarks.throughput.results import KINDS, Samples, table

# Of the largest element.
TOLERANCE = 2e-3


def measure(options: argparse.Namespace, folder: Path) -> dict[str, Samples]:
    results = {kind: Samples() for kind in options.kinds}
    tolerance = TOLERANCE * workloads.prepare(folder)
    for _ in range(options.rounds):
        contenders = [
            Contender(kind, options.device, options.workers, samples)
            for kind, samples in results.items()
        ]
        for contender in contenders:
            contender.start(folder, tolerance, options.free_threaded_python)
            contender.take_turn(options.seconds)
            contender.measure_memory()
        for _, contender in itertools.product(range(1, options.turns), contenders):
            contender.take_turn(options.seconds)
        for contender in contenders:
            contender.ask_to_stop()
        for contender in contenders:
            contender.wait()
    return results


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--workers", type=int, default=16)
    add("--kinds", nargs="+", choices=KINDS)
    add("--free-threaded-python", help="its absolute path, for free-threads; with torch and numpy")
    add("--seconds", type=float, default=1, help="the length of a turn")
    add("--rounds", type=int, default=3, help="starts of each kind")
    add("--turns", type=int, default=3, help="turns after each start")
    options = parser.parse_args()
    if not options.kinds:
        options.kinds = [k for k in KINDS if k != "free-threads" or options.free_threaded_python]
    if "free-threads" in options.kinds and not options.free_threaded_python:
        parser.error("the kind free-threads needs --free-threaded-python")
    return options


def main() -> None:
    options = parse_options()
    with tempfile.TemporaryDirectory() as folder:
        print(table(measure(options, Path(folder)), options.device))


if __name__ == "__main__":
    main()
