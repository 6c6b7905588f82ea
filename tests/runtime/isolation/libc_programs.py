"""What the C library remembers between calls, the standard streams, and descriptors."""

import contextlib
import ctypes
import fcntl
import grp
import os
import pwd
import selectors
import socket
import subprocess
import sys
import syslog
import tempfile
import threading
import time
from pathlib import Path

from tests.runtime.isolation.table import attempt, row

LIBC = ctypes.CDLL(None)
LIBC.drand48.restype = ctypes.c_double
LIBC.strtok.restype = ctypes.c_char_p
LIBC.getprotobyname.restype = LIBC.getpwent.restype = ctypes.POINTER(ctypes.c_char_p)
LIBC.fopen.restype = ctypes.c_void_p
kept = []


def seed(number):
    LIBC.srand(number)
    LIBC.srand48(number)


def draw():
    return LIBC.rand(), LIBC.random(), LIBC.drand48(), LIBC.lrand48(), LIBC.mrand48()


@row("`rand`, `random`, `drand48`")
def each_worker_has_its_random_numbers(start):
    workers = [start(), start(), start()]
    workers[0](seed, 5)
    workers[1](seed, 6)
    return [worker(draw) for worker in workers * 3]


def begin_walks(text):
    kept.append(ctypes.create_string_buffer(text))
    LIBC.setpwent()
    return LIBC.strtok(kept[-1], b","), LIBC.getpwent()[0]


def go_on():
    return LIBC.strtok(None, b","), LIBC.getpwent()[0]


def databases():
    return pwd.getpwall(), grp.getgrall(), attempt(socket.getservbyname, "ssh")


def look_up(name):
    kept.append(LIBC.getprotobyname(name))


def looked_up():
    return kept[-1][0] if kept[-1] else None


@row("`strtok`, `getpwent`, `getservbyname`")
def walks_and_static_results_do_not_mix(start):
    first, second = start(), start()
    seen = [first(begin_walks, b"a,b,c"), second(begin_walks, b"x,y"), first(go_on), second(go_on)]
    first(look_up, b"tcp")
    second(look_up, b"udp")
    return seen, first(looked_up), second(looked_up), first(databases)


@row("`openlog`, `setlogmask`")
def each_worker_has_its_log_mask(start):
    first, second = start(), start()
    first(syslog.setlogmask, syslog.LOG_UPTO(syslog.LOG_ERR))
    return first(syslog.setlogmask, 0), second(syslog.setlogmask, 0), syslog.setlogmask(0)


def redirect(name):
    kept.extend(os.dup(each) for each in (1, 2))
    with open(name, "a") as file:
        for each in (1, 2):
            os.dup2(file.fileno(), each)


def restore():
    for each in (2, 1):
        os.dup2(kept[-1], each)
        os.close(kept.pop())


def speak(name, library):
    print(name, "print", flush=True, file=sys.__stdout__)
    os.write(2, b"write\n")
    ctypes.CDLL(library).speak()
    with open("/dev/stdout", "a") as file:
        print("by name", file=file)
    subprocess.run(["echo", "subprocess"], check=True)
    os.system("echo system >&2")
    os.waitpid(os.posix_spawnp("echo", ["echo", "spawn"], {}), 0)
    os.waitpid(os.fork() or os._exit(os.write(1, b"fork\n")), 0)
    return os.fstat(1).st_ino


SPEAKER = """
    #include <iostream>
    #include <cstdio>
    extern "C" void speak() {
      printf("printf %.1f\\n", 2.5);
      puts("puts");
      fflush(stdout);
      std::cout << "cout " << 1 << std::endl;
      fprintf(stderr, "fprintf %d\\n", 3);
      std::cerr << "cerr\\n";
    }
"""


@contextlib.contextmanager
def host_redirected(name):
    redirect(name)
    try:
        yield
    finally:
        restore()


@row("descriptors 0, 1 and 2")
def each_worker_redirects_its_own_standard_streams(start):
    library = os.path.abspath("libspeaker.so")
    command = ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", library]
    subprocess.run(command, input=SPEAKER, text=True, check=True)
    with host_redirected("host"):
        first, second, third = start(), start(), start()
        first(redirect, "first")
        second(redirect, "second")
        seen = [first(speak, "first", library) == os.stat("first").st_ino]
        second(speak, "second", library)
        third(speak, "third", library)
        first(restore)
        second(restore)
        third(os.close, 1)
        seen.append(third(attempt, os.write, 1, b"closed"))
        second(speak, "restored", library)
        os.write(1, b"host\n")
    return seen, [Path(name).read_text() for name in ("first", "second", "host")]


def read_input(name):
    with open(name) as file:
        os.dup2(file.fileno(), 0)
    return os.read(0, 3), subprocess.check_output("cat")


@row("descriptors 0, 1 and 2")
def a_worker_redirects_its_own_input(start):
    Path("input").write_text("one two")
    before = os.fstat(0).st_ino
    return start()(read_input, "input"), os.fstat(0).st_ino == before


def wait_for_input():
    reader, writer = os.pipe()
    os.dup2(reader, 0)
    seen = []
    for _ in range(2):
        for kind in (selectors.SelectSelector, selectors.PollSelector, selectors.EpollSelector):
            with kind() as selector:
                selector.register(0, selectors.EVENT_READ)
                selector.register(writer, selectors.EVENT_WRITE)
                seen.append(sorted((key.fd == 0, events) for key, events in selector.select(0)))
        os.write(writer, b"x")
    return seen


def use_output_as_a_file():
    os.dup2(os.open("output", os.O_RDWR | os.O_CREAT), 1)
    os.pwrite(1, b"one two", 0)
    os.fchmod(1, 0o640)
    fcntl.flock(1, fcntl.LOCK_EX)
    with open("/proc/self/fd/1") as again:
        is_locked = attempt(fcntl.flock, again, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.pread(1, 3, 4), again.read(), os.stat("output").st_mode, is_locked


@row("descriptors 0, 1 and 2")
def a_redirected_stream_works_as_any_descriptor(start):
    worker = start()
    return worker(wait_for_input), worker(use_output_as_a_file)


def start_filter():
    kept.append(subprocess.Popen("cat", stdin=subprocess.PIPE))
    kept.append(open("lock", "w"))  # noqa: SIM115
    fcntl.flock(kept[-1], fcntl.LOCK_EX)


def finish_filter():
    kept.pop().close()
    kept[-1].communicate(timeout=30)
    with open("lock") as file:
        return kept.pop().returncode, attempt(fcntl.flock, file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def fork_idle_child():
    if (child := os.fork()) == 0:
        time.sleep(60)
        os._exit(0)
    return child


def end_child(child):
    os.kill(child, 9)
    os.waitpid(child, 0)


@row("other descriptors")
def a_child_of_another_worker_or_of_the_host_keeps_no_pipe_or_lock_open(start):
    worker, other = start(), start()
    worker(start_filter)
    others, hosts = other(fork_idle_child), fork_idle_child()
    try:
        return worker(finish_filter)
    finally:
        other(end_child, others)
        end_child(hosts)


def leave_open(folder):
    os.open(f"{folder}/opened", os.O_CREAT)
    os.dup(tempfile.mkstemp(dir=folder)[0])
    LIBC.fputs(b"buffered", ctypes.c_void_p(LIBC.fopen(f"{folder}/stream".encode(), b"w")))
    LIBC.opendir(folder.encode())
    server = socket.socket(socket.AF_UNIX)
    server.bind("socket")
    server.listen()
    server.detach()


def open_in(folder):
    links = [attempt(os.readlink, each) for each in Path("/proc/self/fd").iterdir()]
    return [each for each in links if folder in each]


@row("other descriptors")
def a_workers_descriptors_close_when_it_ends(start):
    worker = start()
    worker(leave_open, os.getcwd())
    worker.close()
    with socket.socket(socket.AF_UNIX) as client:
        return open_in(os.getcwd()), attempt(client.connect, "socket")


def blas():
    import numpy

    (path,) = Path(numpy.__file__).parents[1].glob("numpy.libs/*openblas*")
    return ctypes.CDLL(str(path))


def limit_blas(count):
    blas().scipy_openblas_set_num_threads64_(count)


def blas_threads():
    import numpy

    square = numpy.ones((300, 300))
    return blas().scipy_openblas_get_num_threads64_(), (square @ square).sum()


@row("BLAS's threads")
def each_worker_limits_its_own_blas(start):
    hosts = blas_threads()
    first, second = start(), start()
    first(limit_blas, 3)
    second(limit_blas, 1)
    seen = [first(blas_threads), second(blas_threads), blas_threads() == hosts]
    first.close()
    return seen, second(blas_threads)


def allocate():
    kept.append(bytearray(1 << 20))
    return threading.stack_size(1 << 20), threading.active_count()


@row("memory")
def what_a_worker_allocates_or_sets_for_threads_is_its_own(start):
    return start()(allocate), start()(allocate)
