"""Starts and stops the servers, and reads what they use."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import memory
from benchmarks.serving import mps

NAMES = "ours", "uvicorn", "mps", "litserve"
_LONGEST_START = 600
_VARIABLE = re.compile(r"[A-Z_]+=")
_BATCH_REPORT = r"had (\d+) calls in (\d+) batches. The calls have waited (\S+) s and run (\S+) s"


def gpu_mib() -> float:
    return memory.gpu_mib() if shutil.which("nvidia-smi") else 0


def _family(process: int) -> list[int]:
    lists = Path(f"/proc/{process}/task").glob("*/children")
    children = [int(child) for each in lists for child in each.read_text().split()]
    return [process, *(each for child in children for each in _family(child))]


class Server:
    def __init__(self, process: subprocess.Popen[bytes], port: int, log: Path) -> None:
        self.process, self.port, self.log = process, port, log
        self._started_at = time.monotonic()

    def wait_for(self, text: str, count: int = 1) -> float:
        """Returns the seconds since its start."""
        deadline = time.monotonic() + _LONGEST_START
        while self.log.read_text().count(text) < count:
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"The server has not logged {text!r}.")
            time.sleep(0.1)
        return time.monotonic() - self._started_at

    def pss_mib(self) -> float:
        files = (Path(f"/proc/{each}/smaps_rollup") for each in _family(self.process.pid))
        sizes = (re.findall(r"\nPss: +(\d+)", file.read_text()) for file in files)
        return sum(int(size) for found in sizes for size in found) / 1024

    def cpu_seconds(self) -> dict[str, float]:
        """Of each thread."""
        seconds = {}
        for process in _family(self.process.pid):
            for file in Path(f"/proc/{process}/task").glob("*/stat"):
                with contextlib.suppress(OSError):  # It has ended.
                    user, system = file.read_text().rpartition(")")[2].split()[11:13]
                    seconds[file.parent.name] = (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
        return seconds

    def batch_totals(self) -> list[float]:
        """Of ours: the batched calls, their batches, and the seconds that they waited and ran."""
        start = len(self.log.read_text())
        self.process.send_signal(signal.SIGUSR1)
        time.sleep(0.5)
        # Each interpreter also looks through its weights, which must not run into a timed turn.
        self.wait_for("MiB of shared weights", self.log.read_text().count(" of process "))
        found = re.findall(_BATCH_REPORT, self.log.read_text()[start:])
        return [sum(float(each[at]) for each in found) for at in range(4)]


def _command(name: str, is_batched: bool) -> list[str]:
    if name == "litserve":
        return ["benchmarks.asgi.litserve_app"]
    batched = "decorated_app" if name == "ours" else "self_batching_app"
    app = f"benchmarks.asgi.{batched if is_batched else 'app'}:app"
    program = ["torch_deploy", "serve"] if name == "ours" else ["uvicorn"]
    return [*program, app, "--timeout-worker-healthcheck=60", "--no-access-log"]


@contextlib.contextmanager
def served(host: str, workers: int, is_batched: bool, log: Path) -> Iterator[tuple[Server, float]]:
    """Yields the server, and after how many seconds all its workers served."""
    name, *words = shlex.split(host)
    flags = [word for word in words if not _VARIABLE.match(word)]
    given = dict(word.split("=", 1) for word in words if word not in flags)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*_command(name, is_batched), f"--port={port}", f"--workers={workers}", *flags]
    workers = int(re.findall(r"--workers[= ](\d+)", " ".join(command))[-1])
    with contextlib.ExitStack() as stack:
        variables = {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"} | given
        if name == "mps" or (name == "litserve" and shutil.which(mps.CONTROL)):
            variables |= stack.enter_context(mps.running(str(log.parent)))
        process = subprocess.Popen(
            [sys.executable, "-m", *command],
            env=os.environ | variables,
            stdout=stack.enter_context(log.open("w")),
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            server = Server(process, port, log)
            yield server, server.wait_for("Application startup complete", workers)
        except BaseException:
            print(log.read_text()[-4000:], file=sys.stderr)
            raise
        finally:
            process.terminate()  # Under MPS, a kill could fail the GPU's other clients.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(30)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
