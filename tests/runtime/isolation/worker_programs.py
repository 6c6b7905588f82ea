"""How a worker starts and ends, and multiprocessing's own objects."""

import atexit
import gzip
import multiprocessing
import os
import signal
import socket
import sys
import sysconfig
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path

from tests.runtime.isolation.table import program, row

SPAWN = multiprocessing.get_context("spawn")
kept = []


def identity():
    key = bytes(multiprocessing.current_process().authkey)
    return sys.prefix, sys.exec_prefix, sysconfig.get_path("purelib"), sys.argv, key


@program
def a_worker_has_the_hosts_prefix_arguments_and_key(start):
    return start()(identity)


def borrow_signal():
    before = signal.signal(signal.SIGTERM, print)
    signal.signal(signal.SIGTERM, before)
    return before


@program
def a_handler_can_be_put_back_where_the_host_has_its_own(start):
    hosts = signal.signal(signal.SIGTERM, print)
    try:
        return start()(borrow_signal)
    finally:
        signal.signal(signal.SIGTERM, hosts)


def log(text, delay=0):
    time.sleep(delay)
    with open("log", "a") as file:
        print(text, file=file)


def wait_for_main_thread():
    threading.main_thread().join()
    log("thread", 0.3)


def leave_work():
    atexit.register(log, "second handler")
    atexit.register(log, "first handler", 0.1)
    atexit.register(os.mkdir, "unregistered")
    atexit.unregister(os.mkdir)
    threading.Thread(target=wait_for_main_thread).start()
    threading.Thread(target=lambda: [time.sleep(0.01) for _ in iter(int, 1)], daemon=True).start()
    kept.extend([open("plain", "w"), gzip.open("packed", "wt")])  # noqa: SIM115
    for file in kept:
        file.write("saved")
    kept.extend([tempfile.TemporaryDirectory(dir="."), ThreadPoolExecutor()])
    kept[-1].submit(log, "executor", 0.1)


@row("threads, exit handlers")
def closing_finishes_threads_and_then_exit_handlers(start):
    for _ in range(2):
        worker = start()
        worker(leave_work)
        worker.close()
    return sorted(os.listdir()), Path("log").read_text()


def send_and_close(end):
    end.send(b"from the worker")
    end.close()


def make_pipe():
    reader, writer = multiprocessing.Pipe(duplex=False)
    writer.send("made there")
    return reader


@program
def pipes_and_sockets_cross_as_duplicates(start):
    worker, seen = start(), []
    for (ours, theirs), receive in [
        (multiprocessing.Pipe(), lambda end: end.recv()),
        (socket.socketpair(), lambda end: end.recv(15)),
    ]:
        worker(send_and_close, theirs)
        theirs.send(b"from the host")
        seen += [receive(ours), receive(ours)]
        theirs.close()
        ours.close()
    return seen, worker(make_pipe).recv()


@program
def a_pipe_in_a_result_outlasts_its_worker(start):
    worker = start()
    future = worker.submit(make_pipe)
    worker.close()
    reader = future.result()
    return reader.recv(), reader.poll(30), os.read(reader.fileno(), 1)


@program
def a_pipe_ends_when_both_sides_have_closed_it(start):
    reader, writer = multiprocessing.Pipe(duplex=False)
    start()(send_and_close, writer)
    writer.close()
    return reader.recv(), reader.poll(30), os.read(reader.fileno(), 1)


def fill(memory, items):
    memory.buf[0] = 7
    memory.close()
    items.append("there")
    return items


@program
def shared_memory_and_proxies_cross(start):
    memory = SharedMemory(create=True, size=1)
    try:
        with SPAWN.Manager() as manager:
            items = manager.list()
            worker = start()
            worker(fill, memory, items).append("here")
            worker.close()
            return memory.buf[0], list(items)
    finally:
        memory.unlink()
