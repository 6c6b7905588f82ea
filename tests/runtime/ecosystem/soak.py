"""Opens and closes pools where that would crash, and checks their answers and what they leave.

Meanwhile another pool serves, and the host throws C++ exceptions and forks. What an interpreter
has unmapped stays unreadable, and what it has freed is overwritten. Without Bazel, run it from the
repository's root: python -m tests.runtime.ecosystem.soak --pools 500 --at-once 8
"""

import argparse
import collections
import ctypes
import itertools
import mmap
import multiprocessing
import os
import queue
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy
import torch_deploy

from tests.runtime.cpp_host.memory_kinds import resident_mib
from tests.runtime.cpp_host.process_usage import Usage
from tests.runtime.ecosystem import workloads

WORKLOADS = {each.__name__: each for each in workloads.QUICK + workloads.SLOW}
MAP_NORESERVE, MAP_FIXED_NOREPLACE, M_PERTURB = 0x4000, 0x100000, -6

libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p


def answer(name, root):
    with tempfile.TemporaryDirectory(dir=root) as folder:
        return WORKLOADS[name](2, Path(folder))


def leave_weights(number):
    """A waiting thread holds 32 MiB, and the host gets a small array."""
    weights = numpy.full(4 << 20, number)
    threading.Thread(target=lambda: (queue.Queue().get(), weights), daemon=True).start()
    return weights[:1000].copy()


def mapped_ranges():
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {tuple(int(end, 16) for end in line.split()[0].split("-")) for line in lines}


class Fences:
    """Takes the addresses that the latest pools have given up, so that any use of them crashes."""

    def __init__(self):
        self._latest = collections.deque()

    def add(self, ranges):
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE
        places = [(ctypes.c_void_p(start), ctypes.c_size_t(end - start)) for start, end in ranges]
        taken = [each for each in places if libc.mmap(*each, 0, flags, -1, None) == each[0].value]
        self._latest.append(taken)
        if len(self._latest) > 20:
            for place in self._latest.popleft():
                libc.munmap(*place)


def serve(pool, is_done):
    for number in itertools.count():
        rows = numpy.arange(number % 5000)
        assert (pool.submit(numpy.negative, rows).result() == -rows).all()
        if is_done.wait(0.005):
            return number


def throw_and_fork(pool, is_done):
    def throw():
        try:
            pool.acquire_at(99)  # The C++ core throws this.
        except ValueError:
            return True

    for number in itertools.count():
        assert throw()
        # AddressSanitizer's own locks may stay held in a child, which then hangs.
        if number % 20 == 0 and not hasattr(libc, "__asan_init"):
            child = os.fork() or os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        if is_done.wait(0.005):
            return number


def use_pool(number, names, expected, root, fences):
    with torch_deploy.Pool(devices="cpu", intra_op_threads=2) as pool:
        for name in names:
            assert pool.submit(answer, name, root).result() == expected[name], name
        held = pool.submit(leave_weights, number).result()
        before = mapped_ranges()
    fences.add(before - mapped_ranges())
    assert pool.stats().kept_interpreters == 0, names
    assert (held == number).all()
    return held


def soak(options, root):
    names = options.workloads
    with ProcessPoolExecutor(options.at_once, multiprocessing.get_context("spawn")) as plain:
        if "torch_package" in names:
            plain.submit(workloads.write_package, root).result()
        expected = dict(zip(names, plain.map(answer, names, [root] * len(names)), strict=True))
    libc.mallopt(M_PERTURB, 0xA5)
    fences, is_done, turns = Fences(), threading.Event(), itertools.cycle(names)
    with torch_deploy.Pool(devices="cpu") as serving, ThreadPoolExecutor() as background:
        others = [background.submit(each, serving, is_done) for each in (serve, throw_and_fork)]

        def use_pools(count):
            chosen = [list(itertools.islice(turns, options.per_pool)) for _ in range(count)]
            with ThreadPoolExecutor(options.at_once) as openers:
                jobs = [
                    openers.submit(use_pool, number, each, expected, root, fences)
                    for number, each in enumerate(chosen)
                ]
            assert all((job.result() == number).all() for number, job in enumerate(jobs))
            time.sleep(0.5)  # The last threads are on their way out.
            return Usage.now()

        try:
            # What the process keeps of each library, it takes with the first pool that loads it.
            warm = use_pools(-(-len(names) // options.per_pool))
            end = use_pools(options.pools)
        finally:
            is_done.set()
        served, thrown = (each.result() for each in others)
    print(f"{options.pools} pools, {served} calls and {thrown} exceptions beside them")
    print(f"after warming up: {warm}\nat the end:       {end}")
    assert end.keys <= warm.keys
    assert end.threads <= warm.threads
    assert end.descriptors <= warm.descriptors
    if not hasattr(libc, "__asan_init"):  # It keeps what is freed.
        assert end.mebibytes - warm.mebibytes <= 3 * options.pools, resident_mib()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pools", type=int, default=500)
    parser.add_argument("--at-once", type=int, default=1, help="how many pools are open together")
    parser.add_argument("--per-pool", type=int, default=1, help="how many workloads each runs")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        os.environ.update(HOME=root, ORT_DISABLE_TELEMETRY="1", TORCHINDUCTOR_CACHE_DIR=root)
        soak(options, root)


if __name__ == "__main__":
    main()
