"""The Python host as a whole process: its __main__, forks, Ctrl-C and its end."""

import signal
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def run(tmp_path):
    def run_script(source):
        script = tmp_path / "my script.py"
        script.write_text("import os, sys, torch_deploy\n" + textwrap.dedent(source))
        return subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)

    return run_script


def test_functions_classes_and_exceptions_of_main_cross(run, tmp_path):
    (tmp_path / "neighbour.py").write_text("FACTOR = 3")
    result = run("""
        import dataclasses, neighbour
        @dataclasses.dataclass
        class Point:
            x: int
        class Refused(Exception):
            pass
        def scale(point):
            if point.x < 0:
                raise Refused("negative")
            return Point(point.x * neighbour.FACTOR)
        if __name__ == "__main__":
            def hidden():
                pass
            with torch_deploy.Pool(2) as pool:
                print(pool.submit(scale, Point(2)).result() == Point(6))
                print(type(pool.submit(scale, Point(-1)).exception()) is Refused)
                print(pool.submit(hidden).exception())
    """)
    lines = result.stdout.splitlines()
    assert lines[:2] == ["True", "True"], result.stderr
    assert "has no 'hidden'. Define it at the top level" in lines[2]


def test_a_replicas_first_batch_waits_for_no_import(run):
    result = run("""
        source = "lambda rows: [len(__import__('sys').modules)]"
        with torch_deploy.Pool(1) as pool:
            replica = pool.replicate(eval, (source, {}))
            assert replica([0]) == replica.batched(2)([0])
    """)
    assert result.returncode == 0, result.stderr


def test_a_main_without_a_guard_is_told_so(run):
    result = run("""
        def work():
            pass
        torch_deploy.Pool(1).submit(work).result()
    """)
    assert result.returncode == 1
    assert 'under `if __name__ == "__main__":`' in result.stderr


def test_a_main_without_a_file_and_without_cloudpickle_is_told_so():
    source = "import sys, torch_deploy\nsys.modules['cloudpickle'] = None\ndef work(): pass\n"
    source += "torch_deploy.Pool(1).submit(work)"
    result = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert "the function, a function, cannot cross" in result.stderr
    assert "needs the package cloudpickle. Install that, or move it" in result.stderr


def test_a_forked_child_gets_an_error_and_can_open_its_own_pool(run):
    result = run("""
        pool = torch_deploy.Pool(1)
        if os.fork() == 0:
            try:
                pool.submit(abs, -1)
            except torch_deploy.PoolClosed as error:
                print(error)
            print(torch_deploy.Pool(1).submit(abs, -2).result())
            sys.exit(0)
        print(os.wait()[1], pool.submit(abs, -3).result())
    """)
    lines = result.stdout.splitlines()
    assert "forked process" in lines[0], result.stderr
    assert lines[1:] == ["2", "0 3"]


@pytest.mark.parametrize("wait", ["spin()", "spin.submit().result()"])
def test_ctrl_c_stops_the_host(run, wait):
    result = run(f"""
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        spin = torch_deploy.Pool(1).lookup("tests.runtime.cpp_host.guest_code:spin")
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        {wait}
    """)
    assert result.returncode == -signal.SIGINT, result.stderr


@pytest.mark.parametrize(
    "wait", ["pool.replicate(load)", "pool.replicate(load, share='parameters')", "model.reload(())"]
)
def test_ctrl_c_cancels_factories_and_the_old_replicas_keep_serving(run, wait):
    result = run(f"""
        import signal
        def interrupt_and_spin():
            os.kill(os.getppid(), signal.SIGINT)
            while True:
                pass
        def load(loader=interrupt_and_spin):
            return torch_deploy.shared("key", loader)
        def interrupt_once(*_):
            signal.signal(signal.SIGINT, lambda *_: None)
            raise KeyboardInterrupt
        if __name__ == "__main__":
            signal.signal(signal.SIGINT, interrupt_once)
            pool = torch_deploy.Pool(3)
            model = pool.replicate(load, (list,))
            try:
                {wait}
            except KeyboardInterrupt:
                print(model.attr("copy").call_all())
    """)
    assert (result.returncode, result.stdout) == (0, "[[], [], []]\n"), result.stderr


def test_the_process_finishes_pending_calls_and_exits_with_tensors_alive(run):
    result = run("""
        import numpy
        pool = torch_deploy.Pool(1)
        kept = pool.submit(numpy.asarray, numpy.ones(2)).result()
        pool.submit(exec, "import time; time.sleep(0.3); print('finished')")
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "finished\n", "")


def test_a_function_of_main_can_take_a_tensor_in_the_first_call(run):
    result = run("""
        import torch
        def double(x):
            return x * 2
        if __name__ == "__main__":
            print(torch_deploy.Pool(1).submit(double, torch.arange(3)).result().tolist())
    """)
    assert result.stdout == "[0, 2, 4]\n", result.stderr


@pytest.mark.parametrize(
    "wait",
    [
        "future.exception()",
        "future.result(600)",
        "pool.close()",
        "pool.acquire()",
        "pool.replicate(dict)",
        "pool.lookup(abs).call_all(1)",
        "next(pool.lookup(range).stream(1))",
    ],
)
def test_a_signals_exception_ends_any_wait_and_is_not_the_calls(run, wait):
    result = run(f"""
        import signal, threading
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
        pool = torch_deploy.Pool(1)
        future = pool.lookup("tests.runtime.cpp_host.guest_code:spin").submit()
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGTERM)).start()
        try:
            {wait}
        except SystemExit:
            print(future.cancel(interrupt=True))
    """)
    assert (result.returncode, result.stdout) == (0, "True\n"), result.stderr


@pytest.mark.parametrize(
    "work",
    [
        "pool.lookup('time:sleep').with_options(timeout=0.2).submit(1000).exception()",
        "start(pool.lookup('time:sleep'), 1000)",
        "for _ in range(4): start(keep_calling)",
        "kept = pool.acquire(), next(stream := pool.lookup(range).stream(5))",
    ],
)
def test_the_process_exits_whatever_is_left_that_nobody_needs(run, work):
    result = run(f"""
        import contextlib, threading, time
        def start(function, *args):
            threading.excepthook = lambda _: None
            threading.Thread(target=function, args=args, daemon=True).start()
        def keep_calling():
            while True:
                with contextlib.suppress(Exception):
                    pool.lookup(abs)(-1)
        pool = torch_deploy.Pool(1)
        {work}
        time.sleep(0.3)
    """)
    assert (result.returncode, result.stderr) == (0, "")


CRASHING = """
    import ctypes, resource, time
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    def score(row):
        return ctypes.string_at(1) if row == 3 else row
"""


def test_a_crash_fails_every_call_and_lets_the_host_flush(run, tmp_path):
    source = f"""
    if __name__ == "__main__":
        other = torch_deploy.Pool(1)
        sleeping = other.submit(time.sleep, 3600)
        left_open = open({str(tmp_path / "left open")!r}, "w")
        try:
            with torch_deploy.Pool(1) as pool, open({str(tmp_path / "rows")!r}, "w") as out:
                for row in range(5):
                    out.write(str(pool.submit(score, row).result()))
        except torch_deploy.PoolBroken as error:
            left_open.write(str(error))
        print(type(sleeping.exception()).__name__, "crashed" in other.stats().failure)
        sys.exit(3)
    """
    result = run(CRASHING + source)
    assert (result.returncode, result.stdout) == (3, "PoolBroken True\n"), result.stderr
    assert (tmp_path / "rows").read_text() == "012"
    report = (tmp_path / "left open").read_text()
    assert "crashed with SIGSEGV" in report and "in score" in report


def test_a_host_that_stays_after_a_crash_is_ended(run):
    source = """
    if __name__ == "__main__":
        print(type(torch_deploy.Pool(1).submit(score, 3).exception()).__name__, flush=True)
        time.sleep(3600)
    """
    result = run(CRASHING + source)
    assert (result.returncode, result.stdout) == (-signal.SIGSEGV, "PoolBroken\n")
