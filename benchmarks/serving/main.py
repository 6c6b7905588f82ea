"""Serves real models under each host, at the best settings that a sweep finds for it.

The jobs are DistilBERT on a text (one layer on the CPU), and ResNet-50 and Faster R-CNN on a JPEG.
Each host starts in turn. Its two quickest settings, with p99 under 50 ms if any is, run again four
times as long, and the better one counts. Every answer is checked against the model run alone.
"""

import argparse
import contextlib
import importlib.util
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.serving import mps
from benchmarks.serving.results import HOSTS, UNDER_MPS, Cell, table

JOBS = ("classify", "image", "detect")


def why_skipped(job: str, host: str, device: str) -> str | None:
    if job == "detect" and not importlib.util.find_spec("torchvision"):
        return "it needs an environment with torchvision"
    if (job, host) == ("detect", "compiled"):
        return "no graph can hold its model"
    if host == UNDER_MPS and (device == "cpu" or not shutil.which(mps.CONTROL)):
        return f"it needs a GPU and {mps.CONTROL}"
    return None


def run_apart(order: dict[str, Any], host: str = "") -> Any:
    """In a new process, so that no host inherits another's memory."""
    is_one_process = host in ("threads", "compiled")
    environment = os.environ | {"TOKENIZERS_PARALLELISM": str(is_one_process).lower()}
    if is_one_process:  # Our pool's default. A GPU has too few for many processes to ask for it.
        environment["CUDA_DEVICE_MAX_CONNECTIONS"] = "32"
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        if host == UNDER_MPS:
            environment |= stack.enter_context(mps.running(folder))
        file = Path(folder, "cell.json")
        file.write_text(json.dumps(order))
        command = [sys.executable, "-P", "-m", "benchmarks.serving.cell", str(file)]
        if subprocess.run(command, env=environment, check=False).returncode:
            return None
        return json.loads(file.read_text())


def worker_counts(host: str, chosen: list[int] | None) -> list[int]:
    if host == "compiled":
        return [1]
    cores = len(os.sched_getaffinity(0))
    parts = (cores // 4, cores // 2, cores - cores // 8, cores)  # The front needs cores too.
    counts = (1, 2, 4, 8) if host == "threads" else parts
    return chosen or sorted({count for count in counts if 0 < count <= cores})


def users_path(text: str) -> Path:
    """`bazel run` starts a program in another folder than the user's."""
    return Path(os.environ.get("BUILD_WORKING_DIRECTORY", ""), text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--jobs", nargs="+", choices=JOBS, default=JOBS)
    add("--hosts", nargs="+", choices=HOSTS, default=HOSTS)
    add("--workers", nargs="+", type=int, help="the counts to try; by default, up to the cores")
    add("--seconds", type=float, default=0.5, help="the length of a turn of the sweep")
    add("--save", type=users_path, help="writes every figure as JSON")
    add("--load", nargs="+", type=users_path, help="reports saved cells, and measures nothing")
    add("--plot", type=users_path, help="draws p99 against throughput, as .svg or .png")
    options = parser.parse_args()
    if not options.seconds > 0 or min(options.workers or [1]) < 1:
        parser.error("--seconds and --workers must be above 0")
    return options


def measure(options: argparse.Namespace, cells: list[Cell]) -> list[str]:
    """Adds to `cells`, and returns the names of those that failed."""
    planned, failed = [], []
    for job, host in itertools.product(options.jobs, options.hosts):
        if reason := why_skipped(job, host, options.device):
            print(f"Skipped {job} under {host}: {reason}.", file=sys.stderr)
        else:
            planned.append((job, host))
    orders = {job: {"name": job, "device": options.device} for job, _ in planned}
    with ThreadPoolExecutor() as threads:
        alone = dict(zip(orders, threads.map(run_apart, orders.values()), strict=True))
    for job, host in planned:
        print(f"Measuring {job} under {host}", file=sys.stderr)
        order = orders[job] | {"host": host, "workers": worker_counts(host, options.workers)}
        order |= {"seconds": options.seconds, "expected": alone[job]}
        if found := alone[job] and run_apart(order, host):
            cells.append(Cell.from_json(found))
        else:
            failed.append(f"{job} under {host}")
        if options.save:
            options.save.write_text(json.dumps([cell.to_json() for cell in cells]))
    return failed


def main() -> None:
    options = parse_options()
    saved = (each for path in options.load or () for each in json.loads(path.read_text()))
    cells = [Cell.from_json(each) for each in saved]
    failed = [] if options.load else measure(options, cells)
    print(table(cells))
    if options.plot and cells:
        from benchmarks.serving import plot  # Only this needs matplotlib.

        plot.draw(cells, options.plot)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
