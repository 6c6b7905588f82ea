"""Environment variables, for Python, for native code and for children."""

import ctypes
import os
import subprocess
import time
from pathlib import Path

from tests.runtime.isolation.directory_programs import in_thread
from tests.runtime.isolation.table import attempt, row
from tests.runtime.loader.generated_libraries import link

SHOW = b'echo "$OWNER" > shown'


def export(name, value):
    os.environ[name] = value


def strings(*items):
    return (ctypes.c_char_p * (len(items) + 1))(*items)


def in_fork(function, *args):
    if (child := os.fork()) == 0:
        try:
            function(*args)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1]


def through_popen(libc):
    libc.popen.restype = ctypes.c_void_p
    stream = ctypes.c_void_p(libc.popen(b"sh; exit 3", b"w"))
    libc.fputs(SHOW, stream)
    return libc.pclose(stream)


def what_children_see():
    libc, shell = ctypes.CDLL(None), [b"sh", b"-c", SHOW]
    ways = [
        lambda: subprocess.call(shell),
        lambda: subprocess.call(shell, executable="/bin/sh", close_fds=False),
        lambda: os.system(SHOW),
        lambda: os.waitpid(os.posix_spawnp("sh", shell, os.environ), 0)[1],
        lambda: through_popen(libc),
        lambda: in_fork(os.system, SHOW),
        lambda: in_fork(os.execv, "/bin/sh", shell),
        lambda: in_fork(libc.execvp, b"sh", strings(*shell)),
        lambda: in_fork(libc.execl, b"/bin/sh", *shell, None),
        lambda: in_fork(libc.execlp, b"sh", *shell, b"a", b"b", b"c", b"d", None),
        lambda: in_fork(libc.execle, b"/bin/sh", *shell, None, strings(b"OWNER=given")),
    ]
    seen = []
    for way in ways:
        seen.append((way(), Path("shown").read_text()))
        os.remove("shown")
    return seen


def views(name):
    libc = ctypes.CDLL(None)
    libc.getenv.restype = libc.secure_getenv.restype = ctypes.c_char_p
    entries, listed = ctypes.POINTER(ctypes.c_char_p).in_dll(libc, "environ"), []
    while entry := entries[len(listed)]:
        listed.append(entry)
    return (
        (os.environ.get(name), os.environb.get(name.encode())),
        (libc.getenv(name.encode()), libc.secure_getenv(name.encode())),
        [entry for entry in listed if entry.startswith(name.encode() + b"=")],
        subprocess.getoutput(f"echo ${name}"),
    )


@row("environment")
def children_get_their_own_workers_variables(start):
    first, second = start(), start()
    first(export, "OWNER", "first")
    second(in_thread, export, "OWNER", "second")
    return first(what_children_see), second(what_children_see), views("OWNER")


@row("environment")
def native_code_sees_its_own_workers_variables(start):
    export("OWNER", "host")
    first, second, third = start(), start(), start()
    first(export, "OWNER", "first")
    second(os.unsetenv, "OWNER")
    return [worker(in_thread, views, "OWNER") for worker in (first, second, third)], views("OWNER")


@row("environment")
def a_pool_starts_with_the_hosts_variables_and_no_closed_pools(start):
    seen = []
    for value in ("small", "large=\udcff", None):
        export("MODEL", value) if value else os.environ.pop("MODEL")
        worker = start()
        seen += [worker(os.getenv, "MODEL"), worker(views, "LEFT")]
        worker(export, "LEFT", "behind")
        worker.close()
    return seen, views("LEFT")


def spawn_tool():
    return attempt(lambda: os.waitpid(os.posix_spawnp("tool", ["tool"], {}), 0)[1])


@row("environment")
def programs_are_found_on_the_workers_path(start):
    for folder, mode in (("forbidden", 0o644), ("allowed", 0o755)):
        os.mkdir(folder)
        Path(folder, "tool").write_text("#!/bin/sh\nexit 4\n")
        Path(folder, "tool").chmod(mode)
    worker, seen = start(), []
    for path in ("/absent", "forbidden:/absent", ":forbidden:allowed"):
        worker(export, "PATH", path)
        seen.append(worker(spawn_tool))
    return seen


def enter_zone(zone):
    export("TZ", zone)
    time.tzset()


def clock():
    summer = time.localtime(1_720_000_000)
    texts = time.strftime("%H:%M %Z %z %s %%s", summer), time.strftime("%Z %s", tuple(summer))
    ctime = ctypes.CDLL(None).ctime
    ctime.restype = ctypes.c_char_p
    texts += (ctime(ctypes.byref(ctypes.c_long(0))),)
    return texts, time.mktime(summer), time.tzname, time.timezone


@row("time zone")
def each_worker_has_a_time_zone(start):
    first, second = start(), start()
    first(enter_zone, "EST5EDT,M3.2.0,M11.1.0")
    second(enter_zone, "IST-5:30")
    seen = [first(clock), second(in_thread, clock), first(clock), clock()]
    first.close()
    return [*seen, start()(clock)]


READER = """
    #include <pthread.h>
    #include <stdlib.h>
    #include <string.h>
    extern char** environ;
    static char *got, *listed;
    __attribute__((constructor)) static void construct(void) {
      got = getenv("OWNER");
      for (char** each = environ; *each; ++each) if (!strncmp(*each, "OWNER=", 6)) listed = *each;
    }
    char* got_at_start(void) { return got; }
    char* listed_at_start(void) { return listed; }
    void* now(void* unused) { return getenv("OWNER"); }
    void* in_thread(void) {
      pthread_t thread;
      void* result;
      pthread_create(&thread, 0, now, 0);
      pthread_join(thread, &result);
      return result;
    }
    char* set(void) { setenv("SET_BY_LIBRARY", "1", 1); return getenv("SET_BY_LIBRARY"); }
"""


def ask(library, *names):
    functions = [ctypes.CDLL(library)[name] for name in names]
    for function in functions:
        function.restype = ctypes.c_char_p
    return [function() for function in functions]


def shared_reader():
    path = os.path.abspath("libmkl_reader.so")  # This name is on the shared list.
    link(path, READER, "-lc", "-lpthread", "-Wl,-z,relro,-z,now")
    return path


@row("shared libraries")
def a_shared_library_reads_the_variables_of_the_worker_that_calls_it(start):
    library, first, second = shared_reader(), start(), start()
    first(export, "OWNER", "first")
    second(export, "OWNER", "second")
    seen = first(ask, library, "got_at_start", "listed_at_start", "now", "in_thread", "set")
    seen += second(in_thread, ask, library, "now", "in_thread")
    first.close()
    seen += start()(ask, library, "now") + ask(library, "now", "in_thread")
    return seen, views("OWNER"), views("SET_BY_LIBRARY")


@row("shared libraries")
def a_library_that_a_shared_one_opens_reads_the_workers_variables(start):
    shared_reader()
    source = """
        #include <dlfcn.h>
        void* now(void) { return ((void* (*)())dlsym(dlopen("libmkl_reader.so", 2), "now"))(); }
        char* next(void) { return dlsym(RTLD_NEXT, "cos") ? "its own scope" : 0; }
    """
    opener, worker = os.path.abspath("libmkl_opener.so"), start()
    link(opener, source, "-lc", "-ldl", "-lm", "-Wl,-rpath,$ORIGIN")
    worker(export, "OWNER", "worker")
    return worker(ask, opener, "now", "next"), ask(opener, "now", "next")


@row("shared libraries")
def a_library_that_the_host_has_loaded_reads_the_workers_variables(start):
    library, worker = shared_reader(), start()
    export("OWNER", "host")
    seen = ask(library, "now")
    worker(export, "OWNER", "worker")
    return seen + worker(ask, library, "now", "in_thread") + ask(library, "now", "in_thread")
