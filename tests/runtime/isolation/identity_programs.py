"""A worker's pid, its parent, and what it may not change of the host's."""

import ctypes
import multiprocessing
import os
import resource
import subprocess
import threading
import time
from pathlib import Path

from tests.runtime.isolation.directory_programs import in_thread
from tests.runtime.isolation.table import attempt, eventually, refused, row
from tests.runtime.loader.generated_libraries import link

LIBC = ctypes.CDLL(None)


def pids():
    assert LIBC.tgkill(os.getpid(), threading.get_native_id(), 0) == 0
    return {os.getpid(), in_thread(os.getpid), LIBC.getpid(), LIBC.syscall(39)}


@row("pid")
def each_worker_has_a_pid_that_lasts_as_long_as_it_does(start):
    first, second = start(), start()
    (one,), (other,) = first(pids), second(pids)
    seen = [len({one, other, os.getpid()}), attempt(os.kill, one, 0), second(os.kill, one, 0)]
    first.close()
    is_gone = eventually(lambda: not os.path.exists(f"/proc/{one}"))
    return seen, is_gone, attempt(os.kill, one, 0), second(os.getpid) == other


RUNTIME = """
    #include <dlfcn.h>
    #include <unistd.h>
    int agrees(const char* driver) {
      int (*pid_of_driver)(void) = dlsym(dlopen(driver, RTLD_NOW), "pid_of_driver");
      return getpid() == pid_of_driver();
    }
"""


def start_runtime():
    pid, driver = os.getpid(), os.path.abspath("libcuda.so.1")
    return ctypes.CDLL("./libruntime.so").agrees(driver.encode()), os.getpid() == pid


@row("pid, in CUDA's runtime")
def a_library_that_opens_the_gpu_driver_has_the_drivers_pid(start):
    link("libcuda.so.1", "int getpid(void); int pid_of_driver(void) { return getpid(); }", "-lc")
    link("libruntime.so", RUNTIME, "-lc", "-ldl")
    return start()(start_runtime)


def parent_in_proc(pid):
    """As psutil finds it."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    status = dict(line.split(":\t", 1) for line in lines)
    assert int(status["Tgid"]) == pid
    assert Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1] == status["PPid"]
    return int(status["PPid"])


def send_parent(end):
    end.send((os.getppid(), multiprocessing.parent_process().pid))


def family():
    seen = []
    for method in ("fork", "spawn"):
        context = multiprocessing.get_context(method)
        ours, theirs = context.Pipe()
        child = context.Process(target=send_parent, args=[theirs])
        child.start()
        seen += ours.recv()
        child.join()
    with subprocess.Popen("cat", stdin=subprocess.PIPE) as child:
        seen.append(parent_in_proc(child.pid))
    return [each == os.getpid() for each in seen], os.getppid(), parent_in_proc(os.getpid())


@row("parent")
def the_host_is_a_workers_parent_and_the_worker_is_its_childrens(start):
    return start()(family)


def names():
    own, parent = multiprocessing.current_process(), multiprocessing.parent_process()
    is_named = own.name == f"SpawnProcess-{own._identity[0]}" and own.pid == os.getpid()
    return own.name, (is_named, parent.name, parent.pid, parent.is_alive())


@row("`multiprocessing.current_process()`")
def multiprocessing_tells_workers_apart(start):
    (one, facts), (other, _) = start()(names), start()(names)
    return one != other, facts


def schedule():
    os.sched_setaffinity(os.getpid(), [min(os.sched_getaffinity(0))])
    os.setpriority(os.PRIO_PROCESS, os.getpid(), os.nice(0) + 3)


def scheduling():
    own = os.getpid()
    by_pid = os.sched_getaffinity(own), os.getpriority(os.PRIO_PROCESS, own)
    return by_pid, in_thread(os.sched_getaffinity, 0), in_thread(os.nice, 0)


@row("nice value, CPU affinity")
def each_worker_is_scheduled_as_it_asks(start):
    first, second = start(), start()
    first(schedule)
    return first(scheduling), second(scheduling), scheduling()


def burn():
    end = time.thread_time() + 0.3
    while time.thread_time() < end:
        pass


def processor_times():
    own, children = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    fields = Path(f"/proc/{os.getpid()}/stat").read_text().rpartition(") ")[2].split()
    as_psutil = [int(each) / os.sysconf("SC_CLK_TCK") for each in fields[11:15]]
    pairs = own[:2], children[:2], os.times()[:2], os.times()[2:4], as_psutil[:2], as_psutil[2:]
    return time.process_time(), *map(sum, pairs)


def burn_in_child():
    if (child := os.fork()) == 0:
        burn()
        os._exit(0)
    os.waitpid(child, 0)


@row("processor time")
def a_worker_counts_the_time_of_its_own_threads_and_children(start):
    workers, seen = [start(), start()], []
    before = [worker(processor_times) for worker in workers]
    workers[0](in_thread, burn)
    workers[1](burn_in_child)
    for worker, earlier in zip(workers, before, strict=True):
        seen.append([b - a > 0.25 for a, b in zip(earlier, worker(processor_times), strict=True)])
    return seen


def file_limits():
    os.system("ulimit -n > limit")
    of_children = subprocess.getoutput("ulimit -n"), Path("limit").read_text()
    return resource.getrlimit(resource.RLIMIT_NOFILE), of_children


@row("limit on open files")
def a_workers_limit_on_files_is_its_own_and_its_childrens(start):
    first, second = start(), start()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    first(resource.setrlimit, resource.RLIMIT_NOFILE, (200, hard))
    return first(file_limits), second(file_limits), file_limits()


@refused("other resource limits", "shares the host's resource limits")
def limit_memory():
    resource.setrlimit(resource.RLIMIT_AS, (1 << 45, resource.RLIM_INFINITY))


@refused("user, groups, root directory", "shares the host's user")
def change_user():
    os.setuid(os.getuid())  # This changes nothing, and is allowed.
    os.setuid(os.getuid() + 1)


@refused("session, process group, terminal", "shares the host's session")
def leave_the_session():
    os.setsid()


@refused("`exec`", "would replace the host's program")
def replace_the_program():
    os.execvp("false", ["false"])


def child_leaves_the_session():
    if (child := os.fork()) == 0:
        limit_memory()
        os.setsid()
        os._exit(os.getsid(0) != os.getpid())
    return os.waitpid(child, 0)[1], os.getsid(os.getpid()), os.getpgrp()


@row("session, process group, terminal")
def a_worker_is_in_the_hosts_session_and_its_child_may_leave(start):
    return start()(child_leaves_the_session)
