"""The Triton backend over the stock Python one: latency, and memory and throughput with BERT."""

import argparse
import contextlib
import functools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks.memory import gpu_mib
from benchmarks.triton_backend.load import Request, rate_of, send
from tests.serving.servers import PATIENCE, memory_mib
from tests.serving.tritonserver import Triton, as_inputs, http, instances, source_of, tensor_config

TURNS = 5


def request_for(model: str, arrays: dict[str, Any]) -> Request:
    """Made once, so that the client's own work counts for little."""
    body, json_bytes = http.InferenceServerClient.generate_request_body(as_inputs(arrays))
    return Request(
        f"/v2/models/{model}/infer", body, {"Inference-Header-Content-Length": json_bytes}
    )


def request_in_shared_memory(servers: Sequence[Triton], memory: SharedMemory) -> Request:
    """Its input is the first half, and its output the second."""
    half = memory.size // 2
    given, wanted = http.InferInput("X", [half // 4], "FP32"), http.InferRequestedOutput("x")
    given.set_shared_memory("region", half)
    wanted.set_shared_memory("region", half, offset=half)
    for server in servers:
        with server.client() as client:
            client.register_system_shared_memory("region", f"/{memory.name}", memory.size)
    body, _ = http.InferenceServerClient.generate_request_body([given], [wanted])
    return Request("/v2/models/echo/infer", body, {})


def median_microseconds(server: Triton, request: Request, seconds: float) -> float:
    times, end = [], time.monotonic() + seconds
    with contextlib.closing(HTTPConnection("127.0.0.1", server.port, PATIENCE)) as connection:
        while time.monotonic() < end:
            start = time.perf_counter()
            send(connection, request)
            times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def gpu_mib_of(server: Triton) -> float:
    """It ends the server."""
    before = gpu_mib()
    server.process.terminate()
    server.status()
    return before - gpu_mib()


def compare(
    what: str, servers: Sequence[Triton], measure: Callable[[Triton], float], turns: int = TURNS
) -> None:
    rounds = [[measure(server) for server in servers] for _ in range(turns)]
    ours, stock = map(statistics.median, zip(*rounds, strict=True))
    print(f"| {what} | {ours:,.1f} | {stock:,.1f} | {ours / stock:.2f} |", flush=True)


@contextlib.contextmanager
def serving(folder: Path, name: str, source: str, config: str) -> Iterator[tuple[Triton, Triton]]:
    """Yields both servers, ours first."""
    with (
        Triton(folder / f"our_{name}", "torch_deploy") as ours,
        Triton(folder / f"stock_{name}", "python") as stock,
    ):
        with ThreadPoolExecutor() as threads:
            list(
                threads.map(lambda each: each.load(name, source_of(source), config), (ours, stock))
            )
        yield ours, stock


def compare_echoes(folder: Path, options: argparse.Namespace) -> None:
    config = tensor_config("input", "X", "FP32") + tensor_config("output", "x", "FP32")
    with serving(folder, "echo", "echo", config + instances(options.instances)) as servers:
        memory = SharedMemory(create=True, size=8 << 20)
        requests = {
            "an echo, µs": request_for("echo", {"X": np.ones(4, np.float32)}),
            "of 4 MiB, µs": request_for("echo", {"X": np.ones(1 << 20, np.float32)}),
            "of 4 MiB in shared memory, µs": request_in_shared_memory(servers, memory),
        }
        memory.unlink()
        for what, request in requests.items():
            timed = functools.partial(median_microseconds, request=request, seconds=options.seconds)
            compare(what, servers, timed)


def compare_berts(folder: Path, options: argparse.Namespace, weights: str) -> None:
    tokens = {"IDS": np.arange(1000, 1032)}
    config = tensor_config("input", "IDS", "INT64") + tensor_config("output", "OUT", "FP32")
    config += instances(options.instances, "GPU" if options.device == "cuda" else "CPU")
    with serving(folder, weights, "bert", config) as servers:
        ours, stock = (server.infer(weights, tokens).as_numpy("OUT") for server in servers)
        np.testing.assert_allclose(ours, stock, atol=1e-4)
        load = [request_for(weights, tokens)], 2 * options.instances, options.seconds
        what = f"BERT with {weights} weights"
        compare(f"{what}, requests a second", servers, lambda each: rate_of(each.port, *load))
        compare(f"{what}, MiB", servers, lambda each: memory_mib(each.process.pid), turns=1)
        if options.device == "cuda":
            compare(f"{what}, GPU MiB", servers, gpu_mib_of, turns=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--instances", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=2, help="of each turn")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="for BERT")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print("| | torch_deploy | python | ratio |\n|---|---|---|---|")
        compare_echoes(Path(folder), options)
        torch.manual_seed(0)
        transformers.logging.disable_progress_bar()
        transformers.BertModel(transformers.BertConfig()).save_pretrained(f"{folder}/weights")
        for weights in ("copied", "mapped") if options.device == "cpu" else ("mapped",):
            compare_berts(Path(folder), options, weights)


if __name__ == "__main__":
    main()
