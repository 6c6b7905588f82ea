"""Starts each host's workers, and lends some of them out at one setting after another."""

import contextlib
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch_deploy

from benchmarks.serving import peers
from benchmarks.serving.jobs import JOBS
from benchmarks.serving.load import Answer, closed_loop, in_rotation
from benchmarks.serving.results import OURS, OURS_FROM_CPP


class Host:
    def take_turn(
        self, workers: int, max_batch: int, under_way: int, seconds: float
    ) -> list[Answer]:
        raise NotImplementedError

    def replay_share(self) -> float | None:
        return None

    def stop(self) -> None:
        """Ends the processes that would outlive this one."""


class Peer(Host):
    def __init__(self, host: str, name: str, device: str, count: int) -> None:
        if host == "threads":
            self._workers = peers.in_threads(name, device, count)
        else:
            self._workers = peers.in_processes(name, device, count, compiles=host == "compiled")
        job = JOBS[name]
        requests = job.requests()
        self._requests = in_rotation(requests)
        batches = [requests[:size] for size in range(1, min(job.batches(device)[-1], 16) + 1)]
        with ThreadPoolExecutor(count) as threads:
            list(threads.map(lambda worker: list(map(worker, batches)), self._workers))

    def take_turn(
        self, workers: int, max_batch: int, under_way: int, seconds: float
    ) -> list[Answer]:
        with contextlib.closing(peers.Front(self._workers[:workers], max_batch)) as front:
            return closed_loop(front.submit, self._requests, under_way, seconds)


class Interpreters(Host):
    """The job as it stands, with only our options."""

    def __init__(self, name: str, device: str, count: int) -> None:
        job, requests = JOBS[name], JOBS[name].requests()
        self._requests = in_rotation(requests)
        self._pool = torch_deploy.Pool(count, devices=device, inference_mode=True)
        # All at once, since factories that share parameters run one after another.
        self._pool.lookup("builtins:exec").call_all(f"import {job.LIBRARY}", {})
        self._model = self._pool.replicate(job, (device,), share="parameters", cuda_graphs=True)
        self._pad = torch_deploy.Pad(job.FILL) if job.FILL else None
        largest = job.batches(device)[-1]
        if self._pad:
            self._model.batched(largest, pad=self._pad).call_all(requests[:1])
        for size in [*range(largest, 0, -1)] * 4 if not self._pad else ():
            self._model.call_all(requests[:size])
        self._warm = self._pool.stats()

    def take_turn(
        self, workers: int, max_batch: int, under_way: int, seconds: float
    ) -> list[Answer]:
        batched = self._model.batched(max_batch, 0.001, pad=self._pad)
        with contextlib.ExitStack() as spare:
            for index in range(workers, self._pool.size):
                spare.enter_context(self._pool.acquire_at(index))
            return closed_loop(
                lambda each: batched.submit([each]), self._requests, under_way, seconds
            )

    def replay_share(self) -> float | None:
        stats, warm = self._pool.stats(), self._warm
        calls = stats.graph_calls - warm.graph_calls
        return (stats.graph_replays - warm.graph_replays) / calls if calls else None


class CppHost(Host):
    """The same pool with no GIL in front of it, which shows what the device allows."""

    def __init__(self, name: str, device: str, count: int) -> None:
        job = f"{JOBS[name].__module__}:{JOBS[name].__name__}"
        command = [str(Path(__file__).with_name("cpp_host")), job, device, str(count)]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    def take_turn(
        self, workers: int, max_batch: int, under_way: int, seconds: float
    ) -> list[Answer]:
        print(workers, max_batch, under_way, seconds, file=self._process.stdin, flush=True)
        assert self._process.stdout
        return list(map(tuple, json.loads(self._process.stdout.readline())))

    def stop(self) -> None:
        self._process.communicate()


def start(host: str, name: str, device: str, count: int) -> Host:
    if ours := {OURS: Interpreters, OURS_FROM_CPP: CppHost}.get(host):
        return ours(name, device, count)
    return Peer(host, name, device, count)
