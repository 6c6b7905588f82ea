"""The host keeps its signals, and an interpreter and its children have those of plain Python."""

import resource
import signal
import subprocess
from pathlib import Path

import pytest

from tests.runtime.cpp_host.scripts import HOST, output, run

SHOW_MASK = ["grep", "SigBlk", "/proc/self/status"]


def handling(*numbers):
    return {"HOST_HANDLES": " ".join(str(int(each)) for each in numbers), "PATH": "/usr/bin:/bin"}


@pytest.mark.parametrize(
    "start",
    [
        "subprocess.run(command)",
        "subprocess.run(command, preexec_fn=int)",
        "os.waitpid(os.posix_spawnp('grep', command, {}), 0)",
        "os.spawnvp(os.P_WAIT, 'grep', command)",
        "os.system('exec ' + ' '.join(command))",
    ],
)
def test_a_program_starts_with_no_signal_blocked(start):
    source = f"""
        import contextlib, os, subprocess
        reader, writer = os.pipe()
        os.close(reader)
        with contextlib.suppress(BrokenPipeError):
            os.write(writer, b"leaves SIGPIPE pending")
        command = {SHOW_MASK}
        {start}
    """
    assert int(output(source).split()[1], 16) == 0


def test_a_program_inherits_the_signals_that_python_has_blocked():
    source = f"""
        import signal, subprocess
        assert signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT]) == set()
        subprocess.run({SHOW_MASK})
    """
    assert int(output(source).split()[1], 16) == 1 << signal.SIGINT - 1


def test_a_pipeline_ends_quietly_when_its_reader_does():
    result = run("import subprocess; subprocess.run('yes | head -1', shell=True)")
    assert (result.stdout, result.stderr) == ("y\n", "")


def test_ctrl_c_stops_the_host_while_a_command_runs():
    result = run("import os; os.system('kill -INT $PPID; sleep 1')")
    assert result.returncode == -signal.SIGINT


def test_a_forked_child_can_be_terminated_though_the_host_handles_that():
    source = """
        import multiprocessing, time
        for _ in range(20):
            child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[5])
            child.start()
            child.terminate()
            child.join()
            assert child.exitcode == -15, child.exitcode
    """
    assert output(source, env=handling(signal.SIGTERM)) == ""


def test_a_forked_child_has_the_handlers_of_its_python():
    source = """
        import os, signal
        signal.signal(signal.SIGTERM, lambda *_: print("the guest's handler", flush=True))
        if os.fork() == 0:
            signal.raise_signal(signal.SIGTERM)
            signal.raise_signal(signal.SIGPIPE)
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                os._exit(3)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert output(source, env=handling(signal.SIGTERM, signal.SIGINT)) == "the guest's handler\n3\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGCHLD])
def test_a_handler_of_the_host_stays(number):
    source = f"""
        import os, signal, time
        signal.signal({number}, lambda *_: print("the guest's handler"))
        os.kill(os.getppid(), {number})
        time.sleep(0.2)
        os.kill(os.getpid(), {number})
    """
    assert output(source, env=handling(number)) == f"the host got {number}\nthe guest's handler\n"


def test_each_interpreter_has_a_pid_timers_and_children_of_its_own():
    source = """
        import os, signal
        numbers = {signal.SIGALRM, signal.SIGCHLD, signal.SIGTERM}
        signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        child = os.fork() or os._exit(os.kill(os.getppid(), signal.SIGTERM) or 0)
        assert {signal.sigwait(numbers) for _ in numbers} == numbers
        assert os.wait() == (child, 0)
        assert os.getppid() == int(os.readlink("/proc/self"))
        os.write(1, b"%d %d " % (os.getpid(), os.getppid()))
    """
    assert len(set(output(source, 3).split())) == 4


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("os.kill(os.getpid(), 15)", "killed by SIGTERM"),
        ("os.kill(os.getpid(), 9)", "killed by SIGKILL"),
        ("os._exit(0)", "called os._exit"),
    ],
)
def test_the_host_outlives_an_interpreter_that_is_killed(statement, cause):
    result = run(f"import os; {statement}; print('went on')")
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr


def test_a_signal_that_the_host_leaves_at_its_default_still_ends_it():
    source = """
        import os, signal, time
        signal.signal(signal.SIGUSR1, print)
        os.kill(os.getppid(), signal.SIGUSR1)
        time.sleep(60)
    """
    assert run(source).returncode == -signal.SIGUSR1


def test_an_alarm_wakes_the_interpreter_that_set_it():
    source = """
        import signal, threading
        def time_out(*_):
            raise TimeoutError
        signal.signal(signal.SIGALRM, time_out)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            threading.Event().wait()
        except TimeoutError:
            print("woken")
    """
    assert output(source) == "woken\n"


def test_a_host_can_wait_for_its_signals_once_a_pool_is_open():
    source = "import signal; signal.pthread_sigmask(signal.SIG_SETMASK, [])"
    assert output(source, 2, "sigwait") == f"waited for {signal.SIGTERM}\n"


def test_a_file_over_the_size_limit_is_an_exception(tmp_path):
    source = "print(flush=True); input(); import pathlib; pathlib.Path('file').write_text('long')"
    with subprocess.Popen(
        [HOST, "1", source], cwd=tmp_path, stdin=-1, stdout=-1, stderr=-1
    ) as host:
        host.stdout.readline()
        resource.prlimit(host.pid, resource.RLIMIT_FSIZE, (1, 1))
        assert b"OSError: [Errno 27] File too large" in host.communicate(b"\n")[1]


def test_the_workers_of_an_executor_end_with_the_host():
    source = """
        import concurrent.futures, os
        executor = concurrent.futures.ProcessPoolExecutor(1)
        print(executor.submit(os.getpid).result())
        work = int
    """
    result = run(source, 1, "exit-while-working")
    assert result.returncode == 7
    assert not Path("/proc", result.stdout.strip()).exists()
