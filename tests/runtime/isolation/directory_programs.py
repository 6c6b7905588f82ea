"""The working directory and the umask."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.runtime.isolation.table import row


def place():
    mask = os.umask(0)
    os.umask(mask)
    return Path.cwd().name, mask


def move(folder, mask):
    os.makedirs(folder, exist_ok=True)
    os.chdir(folder)
    os.umask(mask)


def in_thread(function, *args):
    with ThreadPoolExecutor(1) as threads:
        return threads.submit(function, *args).result()


def place_of_child():
    return subprocess.check_output("basename $(pwd -P); umask", shell=True)


def create(name):
    Path(name).touch()
    return Path(name).resolve().parent.name, os.stat(name).st_mode


@row("working directory, umask")
def each_worker_has_a_directory_and_umask_for_its_threads_and_children(start):
    move("home", 0o022)
    first, second, third = start(), start(), start()
    first(move, "first", 0o077)
    second(in_thread, move, "second", 0o002)
    seen = [
        (worker(create, "file"), worker(in_thread, place), worker(place_of_child))
        for worker in (first, second, third)
    ]
    return seen, place()


@row("working directory, umask")
def a_pool_starts_where_the_host_is_when_it_opens(start):
    move("early", 0o027)
    first = start()
    move("late", 0o007)
    seen = [first(place)]
    first(move, "elsewhere", 0o077)
    first.close()
    return [*seen, start()(place), place()]
