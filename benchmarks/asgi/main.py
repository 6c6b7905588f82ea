"""`torch-deploy serve` over `uvicorn --workers`, with one ordinary app, on a GPU if there is one.

It needs no Bazel: in a checkout, run `python -m benchmarks.asgi.main` where the wheel is installed.
"""

import argparse
import contextlib
import math
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import memory
from benchmarks.asgi import client
from benchmarks.serving import mps

HERE = Path(__file__).parent
JOBS = "embed", "classify", "image"
# Memory only grows, so the threads of `def` come last.
ROUTES = {
    "async": [f"/{job}/async" for job in (*JOBS, "echo")],
    "def": [f"/{job}/def" for job in JOBS],
}
_LONGEST_START = 600


def _gpu_mib() -> float:
    return memory.gpu_mib() if shutil.which("nvidia-smi") else 0


def _pss_mib(process: int) -> float:
    lists = Path(f"/proc/{process}/task").glob("*/children")
    children = [int(child) for each in lists for child in each.read_text().split()]
    words = Path(f"/proc/{process}/smaps_rollup").read_text().split() or ["Pss:", "0"]
    return int(words[words.index("Pss:") + 1]) / 1024 + sum(map(_pss_mib, children))


@contextlib.contextmanager
def _served(host: str, workers: int, port: int, folder: Path) -> Iterator[tuple[int, float]]:
    """Yields the pid, and after how many seconds all workers served."""
    program = ["torch_deploy", "serve"] if host == "ours" else ["uvicorn"]
    options = [f"--workers={workers}", f"--port={port}", "--timeout-worker-healthcheck=60"]
    command = [sys.executable, "-m", *program, *options, f"--app-dir={HERE}", "--no-access-log"]
    with contextlib.ExitStack() as stack:
        variables = {
            "MODELS": str(folder),
            "OMP_NUM_THREADS": "1",
            "TOKENIZERS_PARALLELISM": "false",
        }
        if host == "mps":
            variables |= stack.enter_context(mps.running(str(folder)))
        log, start = folder / f"{host}.log", time.monotonic()
        server = subprocess.Popen(
            [*command, "app:app"],
            env=os.environ | variables,
            stderr=stack.enter_context(log.open("w")),
            start_new_session=True,
        )

        def wait_for(text: str, count: int) -> float:
            while log.read_text().count(text) < count:
                if server.poll() is not None or time.monotonic() > start + _LONGEST_START:
                    raise RuntimeError(f"{host} has not started.")
                time.sleep(0.1)
            return time.monotonic() - start

        try:
            seconds = wait_for("Application startup complete", workers)
            if host == "ours":
                shared = wait_for("Serving app:app", 1)
                print(f"ours: seconds until all have shared: {shared:.1f}", file=sys.stderr)
            yield server.pid, seconds
        except BaseException:
            print(log.read_text()[-4000:], file=sys.stderr)
            raise
        finally:
            print(
                *re.findall(r".*(?:shares|in turns).*\n", log.read_text()), end="", file=sys.stderr
            )
            server.terminate()  # Under MPS, a kill could fail the GPU's other clients.
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(30)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()


def _measure(
    host: str, options: argparse.Namespace, folder: Path
) -> tuple[dict[str, float], list[Any]]:
    """Returns the figures, and some answers."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    figures: dict[str, float] = {}
    answers = []

    def note(name: str, figure: float) -> None:
        figures[name] = figure
        print(f"{host}: {name}: {figure:,.1f}", file=sys.stderr, flush=True)

    gpu_before = _gpu_mib()
    with _served(host, options.workers, port, folder) as (pid, seconds):
        note("seconds until all workers serve", seconds)
        for kind, routes in ROUTES.items():
            for route in routes:
                files = sorted(folder.glob("*.jpg" if "image" in route else "*.txt"))
                bodies = [file.read_bytes() for file in files]
                # Each thread's libraries prepare for each shape.
                client.rate_of(port, route, bodies, 8 * options.workers, 1.5 * options.seconds)
                rate = client.rate_of(port, route, bodies, 4 * options.workers, options.seconds)
                note(f"requests a second, {route}", rate)
                answers += [x for body in bodies[:4] for x in client.ask(port, route, body)]
            note(f"host's MiB by PSS, after {kind}", _pss_mib(pid))
            if gpu := _gpu_mib() - gpu_before:
                note(f"GPU's MiB, after {kind}", gpu)
    return figures, answers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=3, help="that each route is timed for")
    peer = "mps" if shutil.which(mps.CONTROL) else "uvicorn"
    parser.add_argument(
        "--hosts",
        nargs="+",
        choices=["ours", "uvicorn", "mps"],
        default=["ours", peer],
        help="mps is uvicorn under NVIDIA's Multi-Process Service. The ratios are first over last.",
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        # This also reads the libraries into the page cache, for whichever host comes first.
        variables = os.environ | {"MODELS": name}
        subprocess.run([sys.executable, HERE / "models.py"], env=variables, check=True)
        results = [_measure(host, options, Path(name)) for host in options.hosts]
    (first, ours), (last, theirs) = results[0], results[-1]
    print(f"| | {' | '.join(options.hosts)} | ratio |\n{'|---' * (len(results) + 2)}|")
    for row in first:
        cells = " | ".join(f"{figures.get(row, math.nan):,.0f}" for figures, _ in results)
        print(f"| {row} | {cells} | {first[row] / (last.get(row) or math.nan):.2f} |")
    pairs = zip(ours, theirs, strict=True)
    if not all(math.isclose(a, b, rel_tol=0.02, abs_tol=2e-3) for a, b in pairs):
        sys.exit(f"The hosts' answers differ:\n{ours}\n{theirs}")


if __name__ == "__main__":
    main()
