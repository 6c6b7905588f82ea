"""File locks, between workers, within one, and against the host."""

import contextlib
import ctypes
import fcntl
import os
import sqlite3
import struct
import subprocess
import time
from concurrent.futures import wait
from pathlib import Path

from tests.runtime.isolation.directory_programs import in_thread
from tests.runtime.isolation.table import attempt, row

NOW = fcntl.LOCK_EX | fcntl.LOCK_NB
RECORD = "hhqqi"


def open_file(flags=os.O_RDWR):
    return os.open("file", flags | os.O_CREAT)


def lock(*args):
    return attempt(fcntl.lockf, *args)


def hold(how=NOW):
    fcntl.lockf(descriptor := open_file(), how)
    return descriptor


def probe(how=NOW):
    with open("file", "r+") as file:
        return lock(file, how)


def conflict(descriptor):
    question = struct.pack(RECORD, fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
    return struct.unpack(RECORD, fcntl.fcntl(descriptor, fcntl.F_GETLK, question))


@row("file locks")
def a_lock_excludes_other_workers_and_the_host_but_not_its_owner(start):
    owner, other = start(), start()
    first = owner(hold)
    seen = [other(probe), probe(), other(probe, fcntl.LOCK_SH | fcntl.LOCK_NB)]
    second = owner(in_thread, hold)
    seen += [owner(conflict, first), other(probe)]
    owner(lock, second, fcntl.LOCK_UN)
    return [*seen, other(probe)]


def replace(descriptor):
    os.dup2(null := os.open(os.devnull, os.O_RDONLY), descriptor)
    os.close(null)


@row("file locks")
def closing_any_descriptor_drops_only_the_owners_locks(start):
    owner, other, seen = start(), start(), []
    for close in (os.close, replace):
        owner(hold)
        other(close, other(open_file))
        seen.append(other(probe))
        owner(close, owner(open_file, os.O_RDONLY))
        seen.append(other(probe))
    return seen


@row("file locks")
def ranges_and_their_owner_are_reported(start):
    owner, other = start(), start()
    held, asking = owner(open_file), other(open_file)
    owner(os.lseek, held, 10, os.SEEK_SET)
    owner(os.lockf, held, os.F_LOCK, 5)
    *found, process = other(conflict, asking)
    seen = [found, process == owner(os.getpid), owner(attempt, os.lockf, held, os.F_TEST, 5)]
    for size in (10, 11):
        seen += [other(attempt, os.lockf, asking, how, size) for how in (os.F_TEST, os.F_TLOCK)]
    owner(os.lockf, held, os.F_ULOCK, 5)
    return [*seen, other(conflict, asking)]


@row("file locks")
def a_lock_needs_a_descriptor_of_the_right_mode(start):
    worker = start()
    reader, writer = worker(open_file, os.O_RDONLY), worker(open_file, os.O_WRONLY)
    kinds = (fcntl.LOCK_SH, fcntl.LOCK_EX)
    return [worker(lock, each, how) for each in (reader, writer, 9999) for how in kinds]


@row("file locks")
def a_worker_waits_for_a_lock(start):
    owner, other = start(), start()
    held = owner(hold)
    waiting = other.submit(hold, fcntl.LOCK_EX)
    was_early = bool(wait([waiting], timeout=0.2).done)
    owner(os.close, held)
    waiting.result(timeout=60)
    return was_early, owner(probe)


def fork_and_try(descriptor):
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        os.write(writer, repr(lock(descriptor, NOW)).encode())
        time.sleep(60)
        os._exit(0)
    return child, os.read(reader, 100)


@row("file locks")
def a_forked_child_neither_has_nor_keeps_its_parents_lock(start):
    owner, other = start(), start()
    held = owner(hold)
    child, tried = owner(fork_and_try, held)
    seen = [tried, other(probe)]
    owner(os.close, held)
    seen.append(other(probe))
    os.kill(child, 9)
    owner(os.waitpid, child, 0)
    return seen


def hold_with_flock():
    fcntl.flock(open_file(), NOW)


@row("file locks")
def a_closed_pools_locks_are_gone(start):
    owner, other = start(), start()
    owner(hold)
    owner(hold_with_flock)
    seen = [other(probe), other(attempt, hold_with_flock)]
    owner.close()
    return [*seen, other(probe), other(attempt, hold_with_flock)]


def rewrite_often():
    before = len(os.listdir("/proc/self/fd"))
    for number in reversed(range(200)):
        Path("file").write_text(str(number))
        assert Path("file").read_text() == str(number)
    return len(os.listdir("/proc/self/fd")) - before < 5


def append_with_stdio():
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    stream = ctypes.c_void_p(libc.fopen(b"file", b"a"))
    libc.fputs(b" and more", stream)
    return libc.fclose(stream), Path("file").read_text()


@row("file locks")
def the_hosts_lock_outlasts_a_worker_that_closes_the_file(start):
    worker, other = start(), start()
    held = hold()
    seen = [worker(probe), worker(rewrite_often), worker(append_with_stdio), other(probe)]
    worker.close()
    seen.append(other(probe))
    os.close(held)
    return [*seen, other(probe)]


def write_beside_child():
    with open("file", "r+b") as file:
        script = "printf AAAA; echo >&2; read line; printf BBBB"
        child = subprocess.Popen(script, shell=True, stdin=-1, stdout=file, stderr=-1)
    child.stderr.readline()
    open("file", "r+b").close()
    child.communicate(b"\n")
    return Path("file").read_bytes()


def read_beside_duplicate():
    duplicate = os.dup(first := open_file())
    os.close(first)
    os.read(duplicate, 2)
    os.close(open_file())
    return os.lseek(duplicate, 0, os.SEEK_CUR)


def try_flock():
    with open("file") as file:
        return attempt(fcntl.flock, file, NOW)


def leave_flock_to_child():
    with open("file") as file:
        fcntl.flock(file, NOW)
        child = subprocess.Popen("cat", stdin=subprocess.PIPE, pass_fds=[file.fileno()])
    while_it_runs = try_flock()
    child.communicate()
    return while_it_runs, try_flock()


def open_and_close(names):
    before = len(os.listdir("/proc/self/fd"))
    for name in names:
        open(name).close()
    return len(os.listdir("/proc/self/fd")) - before


def hold_all(names):
    for name in names:
        fcntl.lockf(os.open(name, os.O_RDWR | os.O_CREAT), NOW)


@row("file locks")
def a_locked_file_opens_and_closes_as_any_other(start):
    worker, other, names = start(), start(), [f"file{number}" for number in range(20)]
    cases = write_beside_child, read_beside_duplicate, leave_flock_to_child
    other(hold_all, names)
    held = other(hold)
    seen = [worker(open_and_close, names), *map(worker, cases)]
    other(os.close, held)
    held = hold()
    seen += [*map(worker, cases), other(probe)]
    os.close(held)
    return seen


def connect():
    db = sqlite3.connect("results.db", timeout=60, isolation_level=None)
    db.execute("pragma synchronous = off")
    return contextlib.closing(db)


def record(reconnects):
    for _ in range(60 if reconnects else 1):
        with connect() as db:
            for _ in range(1 if reconnects else 60):
                db.execute("insert into results values (?)", ["x" * 200])


def commit_together(start, journal):
    workers = [start(), start(), start()]
    with connect() as db:
        db.execute(f"pragma journal_mode = {journal}")
        db.execute("create table results (text)")
        futures = [worker.submit(record, index > 0) for index, worker in enumerate(workers)]
        record(reconnects=False)
        for future in futures:
            future.result(timeout=60)
        db.execute("insert into results values ('last')")
        return workers[0](summary), summary()


def summary():
    with connect() as db:
        queries = ("select count(*) from results", "pragma integrity_check")
        return [db.execute(query).fetchone() for query in queries]


@row("file locks")
def sqlite_keeps_every_commit(start):
    return commit_together(start, "delete")


@row("file locks")
def sqlite_keeps_every_commit_with_a_write_ahead_log(start):
    return commit_together(start, "wal")
