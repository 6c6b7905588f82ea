"""`torch-deploy serve` over `uvicorn --workers`, with a detector. It uses a GPU if there is one."""

import argparse
import contextlib
import io
import statistics
import sys
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import PIL.Image

from tests.serving.load import Request, rate_of, send
from tests.serving.servers import PATIENCE, Server, free_port, memory_mib

TURNS = 5


def photographs():
    generator = np.random.default_rng(0)
    for _ in range(16):
        coarse = PIL.Image.fromarray(generator.integers(0, 256, (40, 50, 3), dtype=np.uint8))
        coarse.resize((500, 375)).save(file := io.BytesIO(), "JPEG")
        yield Request("/detect", file.getvalue(), {})


def score_of(port, request):
    with contextlib.closing(HTTPConnection("127.0.0.1", port, PATIENCE)) as connection:
        return float(send(connection, request))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    needs = "of an environment with torch-deploy, torchvision, fastapi and uvicorn"
    parser.add_argument("--python", default=sys.executable, help=needs)
    parser.add_argument("--workers", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=5, help="of each turn")
    options = parser.parse_args()
    commands = {
        "torch-deploy serve": ["torch_deploy", "serve", f"--interpreters={options.workers}"],
        "uvicorn": ["uvicorn", f"--workers={options.workers}"],
    }
    requests, servers = list(photographs()), {}
    with contextlib.ExitStack() as stack:
        for command in commands.values():
            port = free_port()
            command = [
                options.python,
                "-E",
                "-B",
                "-m",
                *command,
                f"--port={port}",
                "detector_app:app",
            ]
            servers[port] = stack.enter_context(Server(command, cwd=Path(__file__).parent))
            for count in range(1, options.workers + 1):
                servers[port].wait_for_log("Application startup complete", count)
        ours, peers = ([score_of(port, each) for each in requests[:4]] for port in servers)
        assert max(peers) > 0
        np.testing.assert_allclose(ours, peers, rtol=1e-2)
        load = requests, 4 * options.workers, options.seconds
        _warm_up, *turns = ([rate_of(port, *load) for port in servers] for _ in range(1 + TURNS))
        rates = list(map(statistics.median, zip(*turns, strict=True)))
        print("| | requests a second | host's MiB |\n|---|---|---|")
        for name, rate, server in zip(commands, rates, servers.values(), strict=True):
            print(f"| {name} | {rate:,.1f} | {memory_mib(server.process.pid):,.0f} |")
        print(f"| ratio | {rates[0] / rates[1]:.2f} | |")


if __name__ == "__main__":
    main()
