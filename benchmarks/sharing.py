"""How many copies of a 400 MB model its replicas hold, with and without sharing.

Each way runs in a process of its own. Memory is the growth of its resident set, or of what the
GPU has in use, after a tiny model has warmed every interpreter up. A thread samples the peak.
"""

import argparse
import ctypes
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import torch_deploy

from benchmarks import memory

WAYS = ["no sharing", 'share="parameters"', "torch_deploy.shared"]
LAYERS, WIDTH = 25, 2000


def build(width: int) -> torch.nn.Module:
    return torch.nn.Sequential(*(torch.nn.Linear(width, width, bias=False) for _ in range(LAYERS)))


def read_weights(path: str, device: str) -> dict[str, torch.Tensor]:
    # Copied one by one: on the CPU, safetensors would map the file, and so share it by itself.
    weights = {}
    for layer in range(LAYERS):
        with safetensors.safe_open(path, "pt") as file:
            name = f"{layer}.weight"
            weights[name] = file.get_tensor(name).to(device, copy=True)
    return weights


def load(path: str, width: int, uses_shared: bool) -> Callable[[torch.Tensor], torch.Tensor]:
    device = torch_deploy.current_device()
    with torch.device("meta"):
        model = build(width)
    if uses_shared:
        weights = torch_deploy.shared("weights", lambda: read_weights(path, device))
    else:
        weights = read_weights(path, device)
    model.load_state_dict(weights, assign=True)
    return lambda request: model(request.to(device)).cpu()


def used_mib(device: str) -> float:
    if device == "cpu":
        return memory.proc_field_mib("/proc/self/smaps_rollup", "Pss")
    free, total = torch.cuda.mem_get_info()
    return float(total - free) / 2**20


def measure(way: str, device: str, replicas: int, folder: str) -> None:
    def serve(pool: torch_deploy.Pool, width: int) -> Any:
        arguments = (f"{folder}/{width}", width, way == WAYS[2])
        model = pool.replicate(load, arguments, share="parameters" if way == WAYS[1] else None)
        request, expected = torch.load(f"{folder}/{width}.check")
        for answer in model.call_all(request):
            torch.testing.assert_close(
                answer, expected, rtol=1e-3, atol=1e-3 * expected.abs().max()
            )
        return model

    with torch_deploy.Pool(replicas, devices=device, inference_mode=True) as pool:
        serve(pool, 8).close()
        ctypes.CDLL(None).malloc_trim(0)
        before = used_mib(device)
        samples, finished = [before], threading.Event()

        def sample() -> None:
            while not finished.is_set():
                samples.append(used_mib(device))
                time.sleep(0.002)

        sampler = threading.Thread(target=sample)
        sampler.start()
        model = serve(pool, WIDTH)
        finished.set()
        sampler.join()
        held, reported = used_mib(device), model.memory()
        model.close()
        copy = LAYERS * WIDTH * WIDTH * 4 / 2**20
        copies = [(mib - before) / copy for mib in (held, max(*samples, held), used_mib(device))]
    figures = " | ".join(f"{each:.2f}" for each in copies)
    print(f"| {way} | {figures} | {reported.shared_bytes:,} | {reported.private_bytes:,} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--replicas", type=int, default=4)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        way, folder = options.measure
        measure(way, options.device, options.replicas, folder)
        return
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        torch.manual_seed(0)
        for width in (8, WIDTH):
            model, request = build(width), torch.randn(1, width)
            safetensors.torch.save_file(model.state_dict(), Path(folder, str(width)))
            torch.save((request, model(request)), f"{folder}/{width}.check")
        print("| | copies held | at the peak | after close | shared bytes | private bytes |")
        print("|---" * 6 + "|", flush=True)
        for way in WAYS:
            subprocess.run([sys.executable, *sys.argv, "--measure", way, folder], check=True)


if __name__ == "__main__":
    main()
