"""Throughput, latency, start-up and memory of every way to serve eager PyTorch in parallel.

In each cell the kinds start one after another, and then take turns to serve. Every answer is
checked against plain PyTorch on the CPU. Pools have two requests under way for each worker, so
their latency includes a wait. Start-up ends after ten requests to each worker.
"""

import argparse
import itertools
import os
import tempfile
from pathlib import Path

from benchmarks.throughput import report, workloads
from benchmarks.throughput.cells import KINDS, TARGETS, Cell, Results, Samples
from benchmarks.throughput.contenders import Contender
from benchmarks.throughput.models import MODELS

# Of the largest element. On a GPU, torch's float32 convolutions keep only ten bits.
TOLERANCES = {"float32": 2e-3, "float16": 2e-2}
TARGET_CELLS = list(dict.fromkeys(target.cell for target in TARGETS))


def measure(cell: Cell, options: argparse.Namespace) -> dict[str, Samples]:
    repeats = 3 if cell in TARGET_CELLS else 1
    results = {kind: Samples() for kind in options.kinds}
    with tempfile.TemporaryDirectory() as name:
        scale = workloads.prepare(Path(name), cell.model, cell.device, cell.precision)
        tolerance = scale * TOLERANCES[cell.precision]
        for _ in range(options.rounds or repeats):
            contenders = [Contender(kind, cell, samples) for kind, samples in results.items()]
            for contender in contenders:
                contender.start(Path(name), tolerance, options.free_threaded_python)
                contender.take_turn(options.seconds)
                contender.measure_memory()
            for _, contender in itertools.product(range(1, options.turns or repeats), contenders):
                contender.take_turn(options.seconds)
            for contender in contenders:
                contender.ask_to_stop()
            for contender in contenders:
                contender.wait()
    return results


def users_path(text: str) -> Path:
    """`bazel run` starts a program in another folder than the user's."""
    return Path(os.environ.get("BUILD_WORKING_DIRECTORY", ""), text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--models", nargs="+", choices=MODELS, default=["small", "bert", "resnet"])
    add("--precisions", nargs="+", choices=TOLERANCES, default=list(TOLERANCES))
    add("--workers", nargs="+", type=int, default=[1, 4, 16])
    add("--only-targets", action="store_true", help="of those cells, the ones with a target")
    add("--graphs", action="store_true", help="every kind replays CUDA graphs")
    add("--kinds", nargs="+", choices=KINDS)
    add("--free-threaded-python", type=users_path, help="with torch and numpy, for free-threads")
    add("--seconds", type=float, default=1, help="the length of a turn")
    add("--rounds", type=int, help="starts of each kind: 3 for a cell with a target, or else 1")
    add("--turns", type=int, help="turns after each start, by default likewise")
    add("--save", type=users_path, help="writes every figure as JSON")
    add("--load", nargs="+", type=users_path, help="reports saved cells, and measures nothing")
    add("--plot", type=users_path, help="draws the scaling plot, as .svg or .png")
    options = parser.parse_args()
    if options.graphs and options.device != "cuda":
        parser.error("--graphs needs --device cuda")
    if not options.kinds:
        options.kinds = [k for k in KINDS if k != "free-threads" or options.free_threaded_python]
    if "free-threads" in options.kinds and not options.free_threaded_python:
        parser.error("the kind free-threads needs --free-threaded-python")
    return options


def main() -> None:
    options = parse_options()
    results: Results = {}
    for path in options.load or []:
        for cell, kinds in report.load(path).items():
            if cell.model in options.models and cell.precision in options.precisions:
                results[cell] = kinds
                report.print_cell(cell, kinds)
    choices = itertools.product(options.models, options.precisions, options.workers)
    for model, precision, workers in [] if options.load else choices:
        cell = Cell(options.device, model, precision, workers, options.graphs)
        if cell in TARGET_CELLS or not options.only_targets:
            results[cell] = measure(cell, options)
            report.print_cell(cell, results[cell])
            if options.save:
                report.save(results, options.save)
    if not results:
        raise SystemExit("No cell fits these options.")
    report.print_targets(results)
    if options.plot:
        from benchmarks.throughput import plot  # Only this needs matplotlib.

        plot.draw(results, options.plot)


if __name__ == "__main__":
    main()
