"""The hosts that we compare with: workers behind a front that sends each one batch at a time."""

import contextlib
import multiprocessing
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch.utils._pytree import tree_map

from benchmarks.serving.jobs import JOBS, Forward, Job

Worker = Callable[[list[Any]], list[float]]


def _graphed(forward: Forward, examples: list[Any]) -> Forward:
    graphs, pool, stream = {}, torch.cuda.graph_pool_handle(), torch.cuda.Stream()
    torch.cuda.synchronize()
    for example in examples:
        forward_graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(stream):
            forward(example)
            forward_graph.capture_begin(pool)
            graphs[example.shape] = forward_graph, example, forward(example)
            forward_graph.capture_end()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()

    def replay(batch: Any) -> Any:
        graph, fixed, result = graphs[batch.shape]
        fixed.copy_(batch)
        graph.replay()
        return tree_map(torch.clone, result)

    return replay


def _compiled(forward: Forward, examples: list[Any]) -> Forward:
    compiled = torch.compile(forward, mode="reduce-overhead", dynamic=True)
    for example in examples * 3:
        compiled(example)
    return lambda batch: compiled(batch).clone()


def _load(name: str, device: str, compiles: bool = False) -> Job:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.backends.cuda.enable_cudnn_sdp(False)  # It plans anew for each shape. Our pool's default.
    job = JOBS[name](device)
    if compiles or device == "cuda":
        job.speed_up(_compiled if compiles else _graphed)
    return job


def in_threads(name: str, device: str, count: int) -> list[Worker]:
    def with_own_stream(job: Job) -> Worker:
        stream = torch.cuda.Stream() if device == "cuda" else None

        def work(requests: list[Any]) -> list[float]:
            with torch.no_grad(), torch.cuda.stream(stream):
                return job(requests)

        return work

    return [with_own_stream(_load(name, device)) for _ in range(count)]


def _serve(pipe: Connection, name: str, device: str, compiles: bool) -> None:
    job = _load(name, device, compiles)
    with contextlib.suppress(EOFError):
        while True:
            pipe.send(job(pipe.recv()))


def in_processes(name: str, device: str, count: int, *, compiles: bool = False) -> list[Worker]:
    context = multiprocessing.get_context("spawn")

    def start() -> Worker:
        ours, theirs = context.Pipe()
        context.Process(target=_serve, args=(theirs, name, device, compiles), daemon=True).start()

        def work(requests: list[Any]) -> list[float]:
            ours.send(requests)
            return list(ours.recv())

        return work

    return [start() for _ in range(count)]


class Front:
    """A free worker takes what waits, up to `max_batch`."""

    def __init__(self, workers: list[Worker], max_batch: int) -> None:
        self._waiting: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._max_batch, self._taking = max_batch, threading.Lock()
        self._threads = [
            threading.Thread(target=self._feed, args=(each,), daemon=True) for each in workers
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, request: Any) -> Future[list[float]]:
        future: Future[list[float]] = Future()
        self._waiting.put((request, future))
        return future

    def close(self) -> None:
        """Once every request has its answer."""
        self._waiting.put(None)
        for thread in self._threads:
            thread.join()

    def _feed(self, worker: Worker) -> None:
        while True:
            with self._taking:
                batch = [self._waiting.get()]
                if batch == [None]:
                    return self._waiting.put(None)
                while len(batch) < self._max_batch and not self._waiting.empty():
                    batch.append(self._waiting.get())
            answers = worker([request for request, _ in batch])
            for (_, future), answer in zip(batch, answers, strict=True):
                future.set_result([answer])
