"""Signals, timers and children."""

import asyncio
import atexit
import ctypes
import faulthandler
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from tests.runtime.isolation.directory_programs import in_thread
from tests.runtime.isolation.table import attempt, eventually, row

NUMBERS = [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGRTMIN + 1]
got = []
kept = []


def note(number, frame):
    got.append(number)


def listen(*numbers):
    for number in numbers:
        signal.signal(number, note)
    return os.getpid()


def received(count=0):
    eventually(lambda: len(got) >= count)
    return [got.pop(0) for _ in range(len(got))]


def kill_from_shell(pid, number):
    # It waits for its input, so that the host is past the change of its mask that ends a vfork().
    subprocess.run(["sh", "-c", f"read line; kill -{number} {pid}"], input=b"\n", check=True)


def kill_from_child(pid, number):
    if (child := os.fork()) == 0:
        os.kill(os.getppid(), number)
        os._exit(0)
    os.waitpid(child, 0)


@row("signal handlers")
def a_signal_reaches_the_handler_of_the_worker_that_it_is_sent_to(start):
    worker, other, seen = start(), start(), []
    pid, _ = worker(listen, *NUMBERS), other(listen, *NUMBERS)
    senders = [
        os.kill,
        kill_from_shell,
        lambda *args: other(os.kill, *args),
        lambda *args: worker(os.kill, *args),
        lambda *args: worker(in_thread, os.kill, *args),
        lambda *args: worker(kill_from_child, *args),
        lambda _, number: worker(signal.raise_signal, number),
    ]
    for send in senders:
        for number in NUMBERS:
            send(pid, int(number))
            seen.append(worker(received, 1))
    return seen, other(received)


@row("signal handlers")
def a_burst_of_signals_stays_with_its_worker(start):
    worker = start()
    pid = worker(listen, *NUMBERS)
    for number in NUMBERS * 200:
        os.kill(pid, number)
    return worker(eventually, has_got_all)


@row("parent")
def a_program_reports_to_the_worker_that_started_it(start):
    worker, other = start(), start()
    worker(listen, signal.SIGUSR1)
    other(listen, signal.SIGUSR1)
    worker(os.system, "kill -USR1 $PPID")
    return worker(received, 1), other(received)


def has_got_all():
    return set(got) == set(NUMBERS)


def touch_on_signal():
    signal.signal(signal.SIGTERM, lambda *_: Path("handled").touch())
    return os.getpid()


@row("signal handlers")
def a_handler_runs_in_an_idle_worker(start):
    worker = start()
    os.kill(worker(touch_on_signal), signal.SIGTERM)
    return eventually(os.path.exists, "handled"), worker(int)


def dispositions():
    numbers = signal.SIGINT, signal.SIGTERM, signal.SIGPIPE, signal.SIGXFSZ, signal.SIGUSR2
    ignored = subprocess.check_output(["grep", "SigIgn", "/proc/self/status"])
    os.system("grep SigIgn /proc/self/status > ignored")
    # Two more signals are glibc's own. Its posix_spawn ignores them, and a first thread takes one.
    lines = ignored, Path("ignored").read_text()
    standard = [int(line.split()[1], 16) % (1 << 31) for line in lines]
    return [repr(signal.getsignal(each)) for each in numbers], standard


@row("signal handlers")
def a_worker_starts_with_pythons_handlers_and_a_child_ignores_what_it_does(start):
    first, second = start(), start()
    first(signal.signal, signal.SIGUSR2, signal.SIG_IGN)
    first(signal.raise_signal, signal.SIGUSR2)
    return first(dispositions), second(dispositions)


async def wait_in_loop():
    event = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, event.set)
    threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGTERM]).start()
    return await event.wait()


def run_loop():
    return asyncio.run(wait_in_loop())


@row("signal handlers")
def a_signal_wakes_an_event_loop(start):
    return start()(run_loop)


def block_and_wait():
    pid, wanted = listen(signal.SIGTERM, signal.SIGUSR1), {signal.SIGTERM, signal.SIGUSR1}
    seen = [signal.pthread_sigmask(signal.SIG_BLOCK, wanted)]
    seen.append(in_thread(signal.pthread_sigmask, signal.SIG_BLOCK, []))
    os.kill(pid, signal.SIGTERM)
    signal.raise_signal(signal.SIGUSR1)
    seen += [signal.sigpending(), signal.sigwait([signal.SIGUSR1]), received()]
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    seen += [received(1), signal.sigtimedwait([signal.SIGUSR1], 0.01)]
    threading.Timer(0.05, os.kill, [pid, signal.SIGUSR1]).start()
    info = signal.sigwaitinfo([signal.SIGUSR1])
    threading.Timer(0.2, signal.pthread_kill, [threading.get_ident(), signal.SIGTERM]).start()
    signal.pause()
    return seen, info.si_signo, info.si_pid == pid, received(1)


@row("signal masks, pending signals")
def a_blocked_signal_stays_pending(start):
    return start()(block_and_wait)


def time_out(number, frame):
    raise TimeoutError


def sleep_with_limit(limit, seconds):
    signal.signal(signal.SIGALRM, time_out)
    signal.setitimer(signal.ITIMER_REAL, limit)
    try:
        time.sleep(seconds)
    except TimeoutError:
        return "timed out"
    return signal.alarm(0) > 0


def profile():
    listen(signal.SIGPROF)
    signal.setitimer(signal.ITIMER_PROF, 0.01, 0.01)
    while len(got) < 3:
        pass
    return signal.setitimer(signal.ITIMER_PROF, 0)[1], signal.getitimer(signal.ITIMER_PROF)


@row("timers")
def each_worker_has_its_timers(start):
    first, second = start(), start()
    waiting = first.submit(sleep_with_limit, 0.5, 50)
    seen = [second(sleep_with_limit, 50, 0.1), waiting.result(timeout=60), second(profile)]
    seen += [first(signal.alarm, 100), second(signal.alarm, 0), signal.alarm(0)]
    return [*seen, first(signal.alarm, 0) > 0]


def end_by(how, *args):
    atexit.register(Path("went on").touch)
    Path("started").touch()
    how(*args)
    Path("went on").touch()


def kill_self(number):
    os.kill(os.getpid(), number)


def alarm_and_sleep():
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    time.sleep(50)


def fate(future):
    return future.exception(timeout=60) is not None, os.path.exists("went on")


@row("fatal signals, `os._exit`")
def a_fatal_signal_ends_its_worker_alone(start):
    other, seen = start(), []
    for how in [(kill_self, 15), (kill_self, 9), (alarm_and_sleep,), (os._exit, 0)]:
        seen.append(fate(start().submit(end_by, *how)))
    for send, number in [(os.kill, 9), (kill_from_shell, 15)]:
        os.remove("started")
        worker = start()
        pid = worker(os.getpid)
        future = worker.submit(end_by, time.sleep, 50)
        eventually(os.path.exists, "started")
        send(pid, number)
        seen.append(fate(future))
    return seen, other(int)


def exit_on_signal():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))
    return os.getpid()


def has_ended(pid):
    try:
        return "Z (zombie)" in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True


@row("fatal signals, `os._exit`")
def a_handler_may_end_an_idle_worker(start):
    pid = start()(exit_on_signal)
    time.sleep(0.5)  # Until it is idle, a process would take the exception for the call's.
    os.kill(pid, signal.SIGTERM)
    return eventually(has_ended, pid)


def start_children():
    kept.append(subprocess.Popen(["sh", "-c", "exit 3"]))  # Dropping it would reap the child.
    return [
        kept[0].pid,
        os.posix_spawn("/bin/sh", ["sh", "-c", "kill -9 $$"], {}),
        os.fork() or os._exit(5),
    ]


def reap_all():
    reaped = []
    while isinstance(each := attempt(os.wait), tuple) and isinstance(each[0], int):
        reaped.append(each)
    return dict(reaped), each


@row("children")
def a_worker_learns_of_its_own_children_and_reaps_only_those(start):
    first, second = start(), start()
    for worker in (first, second):
        worker(listen, signal.SIGCHLD)
    with subprocess.Popen(["sh", "-c", "exit 7"]) as hosts:
        children = first(start_children)
        seen = [set(first(received, 1)), second(reap_all)]
        seen += [second(attempt, os.waitpid, each, 0) for each in (children[0], hosts.pid)]
        statuses, last = first(reap_all)
    return (
        seen,
        [statuses.pop(each) for each in children],
        statuses,
        last,
        second(received),
        hosts.returncode,
    )


def stop_and_go_on():
    child = os.posix_spawn("/bin/sleep", ["sleep", "50"], {}, setpgroup=0)
    seen = [os.waitpid(-1, os.WNOHANG), attempt(os.waitpid, 0, os.WNOHANG)]
    for number, option in [(signal.SIGSTOP, os.WUNTRACED), (signal.SIGCONT, os.WCONTINUED)]:
        os.kill(child, number)
        seen.append(os.waitpid(-child, option)[1])
    os.kill(child, signal.SIGTERM)
    seen += [os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT).si_status, os.wait3(0)[1]]
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    child = os.posix_spawn("/bin/true", ["true"], {})
    return seen, eventually(lambda: not os.path.exists(f"/proc/{child}"))


@row("children")
def every_kind_of_wait_works(start):
    return start()(stop_and_go_on)


def dump_on_signal():
    with open("dump", "w") as file:
        faulthandler.enable(file)
        faulthandler.register(signal.SIGUSR1, file, all_threads=False)
        signal.raise_signal(signal.SIGUSR1)
        if (child := os.fork()) == 0:
            ctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE: no core file
            ctypes.string_at(0)
        status = os.waitpid(child, 0)[1]
    return status, Path("dump").read_text().count("in dump_on_signal")


@row("crashes, C's `exit`")
def a_workers_fault_handlers_work_and_end_with_it(start):
    worker = start()
    seen = worker(dump_on_signal)
    worker.close()
    return seen, start()(dump_on_signal)
