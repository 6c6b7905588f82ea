"""What has no counterpart in the table: what a new pool loads, factories, and the exit."""

import gzip
import multiprocessing
import signal
import subprocess
import sys
import textwrap

import pytest
import torch_deploy

from tests.runtime.isolation import worker_programs
from tests.runtime.loader.generated_libraries import link


@pytest.fixture
def evaluate():
    def in_new_pool(source, expression, paths=()):
        with torch_deploy.Pool(python_paths=paths) as pool, pool.acquire() as python:
            python.exec(source)
            return python.eval(expression)

    return in_new_pool


@pytest.fixture
def run(tmp_path):
    def run_script(source, *flags):
        script = tmp_path / "script.py"
        script.write_text("import os, sys, torch_deploy\n" + textwrap.dedent(source))
        command = [sys.executable, *flags, script]
        return subprocess.run(command, capture_output=True, text=True, timeout=60, cwd=tmp_path)

    return run_script


def test_closing_flushes_files_even_where_a_process_would_lose_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with torch_deploy.Pool() as pool:
        pool.submit(worker_programs.leave_work).result()
    assert (tmp_path / "plain").read_text() == "saved"
    assert gzip.decompress((tmp_path / "packed").read_bytes()) == b"saved"


def test_each_pool_loads_the_extension_on_its_own_path(evaluate, tmp_path):
    for version in "12":
        (package := tmp_path / version / "mixed").mkdir(parents=True)
        (package / "__init__.py").write_text("import mixed.native; visits = []")
        code = f"""
            void *PyModule_Create2(void*, int);
            static void *module[13] = {{(void*)1, 0, 0, 0, 0, "native", "{version}", (void*)-1}};
            void *PyInit_native(void) {{ return PyModule_Create2(module, 3); }}
        """
        link(package / "native.so", code)
    source, expression = "import mixed; mixed.visits += [1]", "mixed.native.__doc__, mixed.visits"
    first, other, again = (evaluate(source, expression, tmp_path / each) for each in "121")
    assert (first, other) == (("1", [1]), ("2", [1]))
    assert again == first


def test_a_pool_gets_the_variables_that_python_and_numpy_read_once(evaluate, monkeypatch):
    evaluate("import numpy", "None")
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONOPTIMIZE", "1")
        assert evaluate("", "__debug__") is False
    monkeypatch.setenv("NUMPY_MADVISE_HUGEPAGE", "0")
    assert evaluate("import numpy", "numpy._core.multiarray._get_madvise_hugepage()") is False


def test_closing_a_pool_leaves_another_pools_signal_handler():
    handle = "import signal; got = []; signal.signal(signal.SIGUSR2, lambda *_: got.append(1))"
    with torch_deploy.Pool() as closed, torch_deploy.Pool() as pool, pool.acquire() as python:
        closed.acquire().exec(handle)
        python.exec(handle)
        closed.close()
        python.exec("signal.raise_signal(signal.SIGUSR2)")
        assert python.eval("got") == [1]


def reporter(queue, lock, event, count, pipe):
    def report(other_pipe):
        with lock:
            count.value += 1
        queue.put("queue")
        event.set()
        pipe.send("factory")
        other_pipe.send("call")

    return report


def test_multiprocessings_objects_reach_every_replica_and_every_reload():
    spawn = multiprocessing.get_context("spawn")
    queue, event, count = spawn.Queue(), spawn.Event(), spawn.Value("i")
    reader, writer = spawn.Pipe(duplex=False)
    with torch_deploy.Pool(2) as pool:
        model = pool.replicate(reporter, (queue, spawn.Lock(), event, count), {"pipe": writer})
        for options in ({}, {"kwargs": {"pipe": writer}}):
            model.reload(**options)
            model.call_all(writer)
    writer.send("host")
    assert [queue.get(timeout=30) for _ in range(4)] == ["queue"] * 4
    assert (event.is_set(), count.value) == (True, 4)
    assert sorted(reader.recv() for _ in range(9)) == ["call"] * 4 + ["factory"] * 4 + ["host"]


def test_flags_and_the_script_reach_an_interpreter_and_its_children(run):
    source = """
        import multiprocessing
        def flags():
            return __debug__, sys.warnoptions, sys.flags.dev_mode, sys.flags.bytes_warning
        def in_child():
            with multiprocessing.get_context("spawn").Pool(1) as children:
                return children.apply(flags)
        if __name__ == "__main__":
            pool = torch_deploy.Pool()
            print([pool.submit(each).result() == flags() for each in (flags, in_child)])
    """
    result = run(source, "-O", "-b", "-Werror::UserWarning", "-Xdev")
    assert result.stdout == "[True, True]\n", result.stderr


@pytest.mark.parametrize("name", ["exit", "_exit", "quick_exit"])
def test_an_exit_in_native_code_is_a_crash_that_the_host_sees(run, name):
    source = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        call = "__import__('ctypes').CDLL(None).{name}(0)"
        print(type(torch_deploy.Pool().submit(eval, call).exception()).__name__)
    """
    result = run(source)
    assert result.stdout == "PoolBroken\n"
    assert "has called exit(0) in an interpreter" in result.stderr


def test_an_interpreter_that_asks_to_die_with_its_parent_does_not_kill_the_host(run):
    source = """
        import time
        reader, writer = os.pipe()
        if os.fork():
            os._exit(len(os.read(reader, 1)))
        parent, pool = os.getppid(), torch_deploy.Pool()
        pool.submit(eval, "__import__('ctypes').CDLL(None).prctl(1, 9)").result()
        os.write(writer, b"x")
        while os.getppid() == parent:
            time.sleep(0.01)
        print(pool.submit(abs, -1).result())
    """
    assert run(source).stdout == "1\n"


LEAVE_WORK = """
    import atexit, threading, time
    def leave_work(seconds):
        global file
        file = open("file", "w")
        file.write("saved")
        atexit.register(print, "handler")
        threading.Thread(target=lambda: print(time.sleep(seconds) or "thread")).start()
    if __name__ == "__main__":
        pool = torch_deploy.Pool()
"""


def test_the_hosts_exit_waits_for_threads_handlers_and_files(run, tmp_path):
    result = run(LEAVE_WORK + "        pool.submit(leave_work, 0.5)")
    assert (result.stdout, result.stderr) == ("thread\nhandler\n", "")
    assert (tmp_path / "file").read_text() == "saved"


def test_a_call_that_is_stuck_does_not_cost_the_files_and_handlers(run, tmp_path):
    stuck = """
        pool.submit(leave_work, 0).result()
        sleep = "while True:\\n try: __import__('time').sleep(1000)\\n except BaseException: pass"
        pool.lookup(exec).with_options(timeout=0.2).submit(sleep).exception()
    """
    result = run(LEAVE_WORK + stuck)
    assert (result.stdout, result.stderr) == ("thread\nhandler\n", "")
    assert (tmp_path / "file").read_text() == "saved"


@pytest.mark.parametrize(("ending", "status"), [("pool.close()", -signal.SIGINT), ("", 0)])
def test_ctrl_c_ends_the_wait_for_a_thread(run, ending, status):
    interrupt = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pool.submit(leave_work, 1000).result()
        timer = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
        timer.daemon = True
        timer.start()
        {ending}
    """
    result = run(LEAVE_WORK + interrupt)
    assert (result.returncode, "KeyboardInterrupt" in result.stderr) == (status, True)
