"""`torch-deploy serve` against `uvicorn --workers` and LitServe, on a GPU if there is one.

It needs no Bazel: in a checkout, run `python -m benchmarks.asgi.main` where the wheel is installed.
The job `embed` needs sentence-transformers.
"""

import argparse
import contextlib
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.asgi import answers, client, hosts
from benchmarks.serving import mps

# Memory only grows, so the batched routes come first, and the threads of `def` last.
ROUTES = [
    *(f"/{job}/batched" for job in ("embed", "classify")),
    *(f"/{job}/async" for job in ("embed", "classify", "image", "rerank", "echo")),
    *(f"/{job}/def" for job in ("embed", "classify", "image", "rerank")),
]
_CLIENTS = 2
# A warm-up ends once three seconds in a row have had this share of the best rate, and no stall.
_STEADY_SHARE = 0.85


class Run:
    """Measures one host."""

    def __init__(self, host: str, options: argparse.Namespace, log: Path) -> None:
        self.host, self._options, self._log = host, options, log
        self.figures: dict[str, float] = {}
        self.faulty_routes: list[str] = []
        self._clients = ProcessPoolExecutor(_CLIENTS)

    def _note(self, name: str, figure: float, details: str = "") -> None:
        self.figures[name] = figure
        print(f"{self.host}: {name}: {figure:,.1f} {details}", flush=True)

    def _note_fault(self, route: str, cause: str) -> None:
        self.faulty_routes.append(route)
        print(f"{self.host}: {route}: {cause}", flush=True)

    def measure(self) -> None:
        with self._clients:
            if not self.host.startswith("litserve"):
                return self._measure_server(self.host, self._options.routes)
            # An idle model's workers poll the process that has all the queues, and slow the others.
            for route in self._options.routes:
                if "batched" in route:
                    self._measure_server(f"{self.host} JOBS={route.split('/')[1]}", [route])
        return None

    def _measure_server(self, host: str, routes: list[str]) -> None:
        options, is_ours = self._options, host.startswith("ours")
        kinds = [route.split("/")[2] for route in routes]
        is_batched = any("batched" in kind for kind in kinds)
        gpu_before = hosts.gpu_mib()
        serving = hosts.served(host, options.workers, is_batched, self._log)
        with serving as (self._server, seconds):
            self._note("seconds until all workers serve", seconds)
            if is_ours:
                self._note("seconds until all have shared", self._server.wait_for("Serving "))
            for route, kind, following in zip(routes, kinds, [*kinds[1:], None], strict=True):
                self._job = answers.Job(options.folder, route.split("/")[1])
                for connections in options.connections[: None if "batched" in kind else 1]:
                    try:
                        self._measure_route(route, connections)
                    except (client.RequestFailed, ConnectionError) as error:
                        self._note_fault(route, f"{error}\n{self._log.read_text()[-2000:]}")
                if kind != following:
                    self._note(f"host's MiB by PSS, after {kind}", self._server.pss_mib())
                    if gpu := hosts.gpu_mib() - gpu_before:
                        self._note(f"GPU's MiB, after {kind}", gpu)
            if is_ours and options.profile:
                self._server.batch_totals()  # The log then says how many calls were replayed.

    def _load(self, route: str, connections: int, seconds: float) -> list[float]:
        """Returns the latencies."""
        arguments = self._server.port, route, self._job.bodies, connections // _CLIENTS, seconds
        runs = [self._clients.submit(client.run, *arguments) for _ in range(_CLIENTS)]
        loads = [run.result() for run in runs]
        self._answers.update(*(load.answers for load in loads))
        return sorted(latency for load in loads for latency in load.latencies)

    def _warm_up(self, route: str, connections: int) -> float:
        """Libraries prepare for each shape, and graphs are captured. Returns the seconds taken."""
        start, counts = time.monotonic(), list[int]()
        while time.monotonic() < start + self._options.longest_warm_up:
            latencies = self._load(route, connections, 1)
            has_stalled = not latencies or latencies[-1] > 0.15 + 4 * statistics.median(latencies)
            counts.append(0 if has_stalled else len(latencies))
            if len(counts) >= 3 and min(counts[-3:]) > _STEADY_SHARE * max(counts):
                break
        return time.monotonic() - start

    def _measure_route(self, route: str, connections: int) -> None:
        options, self._answers = self._options, set[tuple[int, bytes]]()
        warm_up = self._warm_up(route, connections)
        with self._profiling(route) if options.profile else contextlib.nullcontext():
            turns = [self._load(route, connections, options.seconds) for _ in range(options.turns)]
        rates = [round(len(turn) / options.seconds) for turn in turns]
        latencies = sorted(latency for turn in turns for latency in turn) or [math.nan]
        p50, p99 = (1000 * latencies[int(share * len(latencies))] for share in (0.5, 0.99))
        if (error := self._job.error_of(self._answers)) > answers.LARGEST_ERROR:
            self._note_fault(route, "Answers differ from those of the model run alone.")
        details = (
            f"of {rates}, p50 {p50:.1f} ms, p99 {p99:.1f} ms, error {error:.3f},"
            f" after {warm_up:.0f} s of warm-up"
        )
        name = f"requests a second, {route}, {connections} connections"
        self._note(name, statistics.median(rates), details)

    @contextlib.contextmanager
    def _profiling(self, route: str) -> Iterator[None]:
        has_batches = self.host.startswith("ours") and "batched" in route
        batches = self._server.batch_totals() if has_batches else []
        query = "nvidia-smi --id=0 --query-gpu=utilization.gpu --format=csv,noheader,nounits"
        watch = shutil.which("nvidia-smi") and subprocess.Popen(
            [*query.split(), "--loop-ms=200"], stdout=subprocess.PIPE, text=True
        )
        before, start = self._server.cpu_seconds(), time.monotonic()
        try:
            yield
        finally:
            if watch:
                watch.terminate()
        after, seconds = self._server.cpu_seconds(), time.monotonic() - start
        shares = sorted((after[each] - before.get(each, 0)) / seconds for each in after)[::-1]
        busiest = " ".join(f"{100 * share:.0f}" for share in shares[:24])
        print(f"  {sum(shares):.1f} cores are busy. The busiest threads, in percent: {busiest}")
        if watch and (samples := list(map(int, watch.communicate()[0].split()))):
            print(f"  The GPU is {statistics.median(samples):.0f}% busy.")
        if has_batches:
            pairs = zip(self._server.batch_totals(), batches, strict=True)
            calls, count, waited, ran = (new - old for new, old in pairs)
            print(
                f"  A batch has {calls / (count or math.nan):.1f} calls. A call waits"
                f" {1000 * waited / (calls or math.nan):.2f} ms, and runs"
                f" {1000 * ran / (calls or math.nan):.2f} ms."
            )


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    has_mps = bool(shutil.which(mps.CONTROL))
    parser.add_argument(
        "--hosts",
        nargs="+",
        default=["ours --cuda-graphs", "mps"] if has_mps else ["ours", "uvicorn"],
        help=f"each of {', '.join(hosts.NAMES)}, with any more flags and NAME=VALUE for it. mps is"
        " uvicorn under NVIDIA's Multi-Process Service, which LitServe gets too. The ratios are"
        " the first over each.",
    )
    parser.add_argument("--routes", nargs="+", default=ROUTES, metavar="/JOB/KIND")
    parser.add_argument("--workers", type=int, default=16)
    parser.add_argument(
        "--connections",
        type=int,
        nargs="+",
        default=[64, 512],
        help="A route that is not batched gets only the first.",
    )
    parser.add_argument("--turns", type=int, default=3, help="A rate is the median of these.")
    parser.add_argument("--seconds", type=float, default=2, help="of each turn")
    parser.add_argument("--longest-warm-up", type=float, default=40, help="in seconds")
    parser.add_argument("--folder", type=Path, help="keeps the models and the logs")
    parser.add_argument("--tiny", action="store_true", help="small models, to try the benchmark")
    parser.add_argument("--profile", action="store_true", help="says where the time goes")
    options = parser.parse_args()
    for host in options.hosts:
        if host.partition(" ")[0] not in hosts.NAMES:
            parser.error(f"Unknown host {host!r}. Choose among {hosts.NAMES}.")
    return options


def _print_table(runs: list[Run]) -> None:
    first, *others = runs
    heads = [run.host for run in runs] + [f"over {run.host}" for run in others]
    print(f"| | {' | '.join(heads)} |\n{'|---' * (len(heads) + 1)}|")
    for row, own in first.figures.items():
        figures = [run.figures.get(row) for run in runs]
        cells = [f"{figure:,.0f}" if figure else "" for figure in figures]
        ratios = [f"{own / figure:.2f}" if figure else "" for figure in figures[1:]]
        print(f"| {row} | {' | '.join(cells + ratios)} |")


def main() -> None:
    options = _parse()
    jobs = sorted({route.split("/")[1] for route in options.routes})
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.folder = (options.folder or Path(temporary)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        os.environ.update(MODELS=str(folder), JOBS=" ".join(jobs))
        if not all((folder / f"{job}.json").exists() for job in jobs):
            # This also reads the libraries into the page cache, for whichever host comes first.
            command = [sys.executable, "-m", "benchmarks.asgi.models", *["--tiny"] * options.tiny]
            subprocess.run(command, check=True)
        runs = [Run(host, options, folder / f"{at}.log") for at, host in enumerate(options.hosts)]
        for run in runs:
            run.measure()
    _print_table(runs)
    if wrong := [f"{route} of {run.host}" for run in runs for route in run.faulty_routes]:
        sys.exit(f"These have failed or given wrong answers: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
