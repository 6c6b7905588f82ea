"""Starts each host's workers, and lends some of them out at one setting after another."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch_deploy

from benchmarks.serving import peers
from benchmarks.serving.jobs import JOBS

Submit = Callable[[Any], Future[list[float]]]


class Peer:
    def __init__(self, host: str, name: str, device: str, count: int) -> None:
        if host == "threads":
            self._workers = peers.in_threads(name, device, count)
        else:
            self._workers = peers.in_processes(name, device, count, compiles=host == "compiled")
        job = JOBS[name]
        requests = job.requests()
        batches = [requests[:size] for size in range(1, min(max(job.BATCHES), 16) + 1)]
        with ThreadPoolExecutor(count) as threads:
            list(threads.map(lambda worker: list(map(worker, batches)), self._workers))

    @contextlib.contextmanager
    def serving(self, workers: int, max_batch: int) -> Iterator[Submit]:
        front = peers.Front(self._workers[:workers], max_batch)
        yield front.submit
        front.close()

    def replay_share(self) -> float | None:
        return None


class Interpreters:
    """The job as it stands, with only our options."""

    def __init__(self, name: str, device: str, count: int) -> None:
        job, requests = JOBS[name], JOBS[name].requests()
        self._pool = torch_deploy.Pool(count, devices=device, inference_mode=True)
        # All at once, since factories that share parameters run one after another.
        self._pool.lookup("builtins:exec").call_all(f"import {job.LIBRARY}", {})
        self._model = self._pool.replicate(
            job, (device,), share="parameters", cuda_graphs=job.CAN_BE_GRAPHED
        )
        self._pad = torch_deploy.Pad(job.FILL) if job.FILL else None
        if self._pad:
            self._model.batched(max(job.BATCHES), pad=self._pad).call_all(requests[:1])
        for size in [*range(max(job.BATCHES), 0, -1)] * 2 if not self._pad else ():
            self._model.call_all(requests[:size])
        self._warm = self._pool.stats()

    @contextlib.contextmanager
    def serving(self, workers: int, max_batch: int) -> Iterator[Submit]:
        batched = self._model.batched(max_batch, 0.001, pad=self._pad)
        with contextlib.ExitStack() as spare:
            for index in range(workers, self._pool.size):
                spare.enter_context(self._pool.acquire_at(index))
            yield lambda request: batched.submit([request])

    def replay_share(self) -> float | None:
        stats, warm = self._pool.stats(), self._warm
        calls = stats.graph_calls - warm.graph_calls
        return (stats.graph_replays - warm.graph_replays) / calls if calls else None
