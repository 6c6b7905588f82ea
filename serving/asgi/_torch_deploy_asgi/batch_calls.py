"""A worker's end of the batched functions: it sends their calls to the batch interpreters."""

from __future__ import annotations

import asyncio
import importlib
import math
import os
import pickle
import socket
import threading
import time
from typing import TYPE_CHECKING, Any

import torch_deploy

from _torch_deploy_asgi.worker_table import Row

if TYPE_CHECKING:
    from torch_deploy._batched import BatchedFunction

    Function = BatchedFunction[..., Any]

# By default. Preparing a request for the GPU takes about as long as its HTTP does. So where the
# workers would fill the cores, this gives each of the two jobs half of them.
_WORKERS_PER_BATCH_INTERPRETER_ON_A_GPU = 2
_SECONDS_BETWEEN_FREEING = 0.05


class Definitions:
    """The batched functions that this interpreter has defined. They run where they are called."""

    def __init__(self) -> None:
        self.by_name: dict[str, Any] = {}

    def install(self) -> None:
        importlib.import_module("torch_deploy._batched").server = self  # type: ignore[attr-defined]

    def add(self, function: Function) -> None:
        plain = function.__wrapped__
        if self.by_name.setdefault(function._name, plain) is not plain:
            raise TypeError(
                f"Two batched functions have the name {function._name}, by which other interpreters"
                " must find them. Give each its own name, and define it once."
            )

    def client_of(self, function: Function) -> Any:
        return None


class BatchCalls(Definitions):
    """While the worker starts they still run in it, since it may hold a lock that others need."""

    def __init__(self, channel: socket.socket, row: Row, workers: int) -> None:
        """`channel` leads to the process's batch_pool.py, and the process has so many workers."""
        super().__init__()
        self._channel, self._row, self._workers = channel, row, workers
        self._functions: list[Function] = []
        self._clients: dict[Function, _Client | None] = {}
        self._is_asking = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._loop_calls: Any = None
        os.register_at_fork(after_in_child=self._run_in_place)

    def add(self, function: Function) -> None:
        super().add(function)
        self._functions.append(function)
        has_gpu = torch_deploy.current_device() != "cpu"
        share = _WORKERS_PER_BATCH_INTERPRETER_ON_A_GPU if has_gpu else 1
        self._row.batch_interpreters_wanted = math.ceil(self._workers / share)

    async def connect(self) -> None:
        """At the end of the worker's start. It waits until the batch interpreters have started."""
        if self._functions:
            await asyncio.to_thread(lambda: list(map(self._ask_for_client, self._functions)))
        self._loop = asyncio.get_running_loop()

    def client_of(self, function: Function) -> _Client | None:
        if function not in self._clients and self._loop:
            self._ask_for_client(function)
        return self._clients.get(function)

    def _ask_for_client(self, function: Function) -> None:
        with self._is_asking:
            if function in self._clients:
                return
            try:
                self._channel.send(pickle.dumps((function._name, function._options)))
                number = self._channel.recv(32)
            except ConnectionError:
                number = b""
            if not self._clients:
                threading.Thread(target=_free_tensors, name="freeing", daemon=True).start()
            # There is no answer if the process is leaving before they have started.
            self._clients[function] = _Client(self, int(number), function) if number else None

    def _run_in_place(self) -> None:
        self._loop, self._clients = None, {}

    def submit(self, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if asyncio._get_running_loop() is not self._loop or not self._loop:
            return client.submit(*args, **kwargs)
        if not self._loop_calls:
            self._loop_calls = _guest_module("calls.loop_calls").LoopCalls()
        return self._loop_calls.submit(client, args, kwargs)


def _guest_module(name: str) -> Any:
    return importlib.import_module(f"_torch_deploy_guest.{name}")


def _free_tensors() -> None:
    """Those of arguments and results. A pool frees them between calls, but a worker is one call."""
    ask_host = importlib.import_module("_torch_deploy_native").ask_host
    device, nothing = _guest_module("devices.chosen").device, (b"", list[Any](), list[Any]())
    while True:
        time.sleep(_SECONDS_BETWEEN_FREEING)
        if ask_host("take_released", b"", nothing):
            device.synchronize()  # Kernels may still read them.
        ask_host("drop_released", b"", nothing)


class _Client:
    def __init__(self, calls: BatchCalls, number: int, function: Function) -> None:
        pad, batch_args = function._options["pad"], function._options["batch_args"]
        row_keys = [*(pad.fill if pad else ()), *(batch_args or ())]
        self._calls, self._client = (
            calls,
            _guest_module("calls.clients").Client(number, "", row_keys),
        )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._client(*args, **kwargs)

    def submit(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._calls.submit(self._client, args, kwargs)
