"""A native crash says which interpreter it was, and then takes its usual course."""

import resource
import signal

import pytest

from tests.runtime.cpp_host.scripts import run


def crash(action, interpreters=3, ending="", **options):
    source = f"""
        import ctypes, faulthandler, os, threading, torch_deploy
        def inner():
            {action}
        def outer():
            inner()
        if torch_deploy.interpreter_index() == {interpreters - 1}:
            outer()
    """
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    return run(source, interpreters, ending, **options)


@pytest.mark.parametrize(
    ("action", "number"),
    [
        ("ctypes.string_at(0)", signal.SIGSEGV),
        ("ctypes.CDLL(None).strlen(None)", signal.SIGSEGV),  # without the GIL
        ("faulthandler._stack_overflow()", signal.SIGSEGV),
        ("os.abort()", signal.SIGABRT),
    ],
)
def test_names_the_interpreter_and_its_python_stack(action, number):
    result = crash(action)
    assert result.returncode == -number
    assert f"interpreter 2 crashed with {number.name}" in result.stderr
    assert 'line 4 in inner\n  File "<string>", line 6 in outer' in result.stderr


def test_a_python_thread_shows_its_own_stack():
    result = crash("(t := threading.Thread(target=lambda: os.abort())).start(); t.join()")
    assert "interpreter 2 crashed" in result.stderr
    assert "in <lambda>" in result.stderr
    assert "in outer" not in result.stderr


def test_a_native_thread_shows_the_stack_of_the_interpreter_that_started_it():
    start = "c.pthread_create(ctypes.byref(t := ctypes.c_long()), None, c.strlen, None)"
    result = crash(f"c = ctypes.CDLL(None); {start}; c.pthread_join(t, None)")
    assert "interpreter 2 crashed" in result.stderr
    assert "line 6 in outer" in result.stderr


def test_the_hosts_own_handler_runs_afterwards():
    result = crash("ctypes.string_at(0)", 1, env={"HOST_HANDLES": str(int(signal.SIGSEGV))})
    assert (result.returncode, result.stdout) == (9, f"the host got {signal.SIGSEGV}\n")
    assert "interpreter 0 crashed" in result.stderr


def test_a_crash_of_the_host_is_not_put_down_to_an_interpreter():
    result = crash("pass", 1, "abort")
    assert (result.returncode, result.stderr) == (-signal.SIGABRT, "")
