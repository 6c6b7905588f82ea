"""The parts of `serve` that need a GPU, a shortage or exact timing, against mocks."""

import asyncio
import contextlib
import fcntl
import itertools
import os
import socket
import threading
import time

import pytest
from _torch_deploy_asgi import accepting, gpu, load_turns
from _torch_deploy_asgi.worker_table import WorkerTable


def test_a_burst_of_connections_is_spread_evenly(monkeypatch):
    monkeypatch.setattr(accepting, "_PATIENCE_SECONDS", 3600)
    table, held = WorkerTable.create(), [accepting.Connections() for _ in range(4)]

    def protocol_of(connections):
        class Protocol(asyncio.Protocol):
            def connection_made(self, transport):
                connections.add(transport)

        return Protocol

    async def accept(listener):
        rows = [table.rows()[index] for index in table.new_rows(len(held), set())]
        acceptors = [
            accepting.Acceptor(listener.dup(), table, row, each, protocol_of(each), None)
            for row, each in zip(rows, held, strict=True)
        ]
        while sum(map(len, held)) < 40:
            await asyncio.sleep(0.01)
        for each in itertools.chain(acceptors, *held):
            each.close()

    with socket.create_server(("127.0.0.1", 0)) as listener, contextlib.ExitStack() as stack:
        for _ in range(40):
            stack.enter_context(socket.create_connection(listener.getsockname()))
        asyncio.run(accept(listener))
    assert list(map(len, held)) == [10] * 4


class Driver:
    """Of two GPUs, of which only the second is in use."""

    def __init__(self):
        self.status, self.retained = 0, []

    def __getattr__(self, name):
        return lambda *arguments: 0

    def cuDeviceGetCount(self, count):
        count._obj.value = 2

    def cuDevicePrimaryCtxGetState(self, index, flags, is_active):
        is_active._obj.value = index

    def cuDevicePrimaryCtxRetain(self, context, index):
        self.retained.append(index)

    def cuStreamQuery(self, stream):
        return self.status


def test_only_a_sticky_error_counts_and_no_context_is_made_to_ask(monkeypatch):
    driver, watch = Driver(), gpu.GpuWatch()
    monkeypatch.setattr(gpu, "_load_driver", lambda mode: driver)
    for driver.status in (0, 2, 600):  # none, out of memory, not ready
        assert watch.sticky_error() is None
    driver.status = 710
    assert watch.sticky_error() == "CUDA error 710 () on cuda:1"
    assert driver.retained == [1]


def is_locked(path):
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_load_takes_the_turn_once_half_the_memory_has_gone(monkeypatch, tmp_path):
    free, looked, shared_in_turn = {"gpu": 8 << 30}, threading.Semaphore(0), []
    monkeypatch.setattr(load_turns, "free_memory", lambda: looked.release() or dict(free))

    def share():
        shared_in_turn.append(is_locked(tmp_path))

    with load_turns.LoadTurns(str(tmp_path), share, from_the_start=False):
        free["gpu"] = 5 << 30
        for _ in range(4):
            looked.acquire()
        assert not is_locked(tmp_path)
        free["gpu"] = 3 << 30
        wait_until(lambda: is_locked(tmp_path))
    assert shared_in_turn == [True] and not is_locked(tmp_path)


def test_a_load_that_takes_no_more_memory_gives_way(monkeypatch, tmp_path):
    monkeypatch.setattr(load_turns, "free_memory", lambda: {"host": 1 << 30})
    monkeypatch.setattr(load_turns, "_STALL_SECONDS", 0.1)
    monkeypatch.delitem(load_turns.sys.modules, "torch.nn.modules.module", raising=False)
    with load_turns.LoadTurns(str(tmp_path), list, from_the_start=True):
        assert is_locked(tmp_path)
        wait_until(lambda: not is_locked(tmp_path))


def test_the_limit_of_an_enclosing_cgroup_counts(monkeypatch, tmp_path):
    (tmp_path / "pod/app").mkdir(parents=True)
    files = {
        "own": "0::/pod/app\n",
        "pod/app/memory.max": "max\n",
        "pod/memory.max": "1000\n",
        "pod/memory.stat": "anon 300\nfile 600\nshmem 100\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(load_turns, "_CGROUPS", tmp_path)
    monkeypatch.setattr(load_turns, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(load_turns, "_limits", load_turns._limits.__wrapped__)
    assert min(load_turns.free_memory().values()) == 600


@pytest.mark.parametrize(
    ("error", "raised"), [(MemoryError, load_turns.NotEnoughMemory), (KeyError, KeyError)]
)
def test_only_a_lack_of_memory_asks_for_turns(tmp_path, error, raised):
    with pytest.raises(raised), load_turns.LoadTurns(str(tmp_path), list, from_the_start=False):
        raise error
