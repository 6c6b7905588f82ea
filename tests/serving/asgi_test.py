"""How `torch-deploy serve`, as pip installs it, starts, replaces and stops its workers."""

import collections
import contextlib
import ctypes.util
import os
import signal
import sys
import time
from pathlib import Path

import pytest

from tests.serving.asgi_clients import (
    CLIENTS,
    SERVING,
    ask,
    connection,
    connection_to,
    get,
    open_stream,
    start,
    who,
    workers_of,
    write_app,
)
from tests.serving.servers import (
    PATIENCE,
    children_of,
    free_port,
    is_refused,
    is_running,
    mapped_weights_mib,
    shared_weights_mib,
)

sys.path.append(str(CLIENTS))
from websockets.sync.client import connect

WIDTH = 2048
WAITS = "import time\n open('waiting', 'a').close()\n time.sleep(3600)"


def test_it_answers_as_uvicorn_does_from_one_process_and_one_copy_of_the_weights(
    programs, tmp_path
):
    def answers(port):
        with connect(f"ws://127.0.0.1:{port}/shout", proxy=None) as websocket:
            websocket.send("hello")
            shouted = websocket.recv(PATIENCE)
        calls = [("/predict", [1, 2])] * 8 + [("/predict", ["x"]), ("/fail",), ("/nothing",)]
        return [shouted, ask(port, "/stream?until=/"), *(ask(port, *call) for call in calls)]

    write_app(tmp_path, width=WIDTH)
    python, peers_port = [programs / "python", "-m"], free_port()
    serving = ["torch_deploy", "serve", "app:app", "--interpreters", "2", "--port", "0"]
    with (
        start(tmp_path, *python, "uvicorn", "app:app", f"--port={peers_port}") as peer,
        start(tmp_path, *python, *serving) as ours,
    ):
        port = ours.wait_for_log(SERVING)
        peer.wait_for_log("Uvicorn running")
        expected = answers(peers_port)
        assert expected[0] == "HELLO"
        assert [status for status, _, _ in expected[1:]] == [200] * 9 + [422, 500, 404]
        assert answers(port) == expected

        seen = [who(port) for _ in range(40)]
        assert len({each["worker"] for each in seen}) == 2
        (process,) = {each["process"] for each in seen}
        assert children_of(ours.process.pid) == [process]
        assert f"Process {process} shares 32 MiB of weights" in ours.log()
        sizes = shared_weights_mib(process), mapped_weights_mib(process)
        assert sizes == pytest.approx((32, 64), abs=1)
        assert "libtorch" not in Path(f"/proc/{ours.process.pid}/maps").read_text()

        # The worker that replaces one shares the others' weights.
        ask(port, "/signal?name=SIGTERM")
        ours.wait_until(lambda: who(port)["worker"] not in {each["worker"] for each in seen})
        ours.wait_until(lambda: mapped_weights_mib(process) == pytest.approx(64, abs=1))
        assert shared_weights_mib(process) == pytest.approx(32, abs=1)


def test_sigterm_refuses_new_connections_and_finishes_the_open_ones(serve, tmp_path):
    with serve() as server, open_stream(port := server.wait_for_log(SERVING), "go") as stream:
        server.process.terminate()
        server.wait_for_log("Waiting for connections to close")
        server.wait_until(lambda: is_refused(port))
        (tmp_path / "go").touch()
        assert stream.read() == b"last\n"
        assert server.status() == 0
        assert "Traceback" not in server.log()
    assert len(list(tmp_path.glob("ended.*"))) == 2


def test_a_second_signal_does_not_wait(serve):
    with serve() as server, open_stream(server.wait_for_log(SERVING), "never"):
        server.process.send_signal(signal.SIGINT)
        server.wait_for_log("Stopping")
        server.process.send_signal(signal.SIGINT)
        assert server.status() == -signal.SIGINT


@pytest.mark.parametrize(
    ("app", "start", "cause"),
    [
        ("absent:app", "pass", 'Could not import module "absent"'),
        ("app:absent", "pass", 'Attribute "absent" not found'),
        ("app:app", "pass\n1 / 0", 'settings.py", line 5'),
        ("app:app", "raise KeyError('no weights')", "KeyError: 'no weights'"),
    ],
)
def test_an_app_that_cannot_start_ends_it_with_the_cause(serve, tmp_path, app, start, cause):
    write_app(tmp_path, start=start)
    with serve(app=app) as server:
        assert server.status() == 1
        assert cause in server.log()


def test_the_workers_that_did_start_are_shut_down_if_a_later_one_fails(serve, tmp_path):
    write_app(tmp_path, start="open('only one', 'x').close()")
    with serve() as server:
        assert server.status() == 1
        assert "FileExistsError" in server.log()
    assert len(list(tmp_path.glob("ended.*"))) == 1


@pytest.mark.parametrize(
    "path", ["/stop_loop", "/exit", "/signal?name=SIGTERM", "/signal?name=SIGKILL"]
)
def test_a_worker_that_ends_is_replaced_alone(serve, path):
    with serve() as server:
        before = workers_of(server, port := server.wait_for_log(SERVING))
        with contextlib.suppress(ConnectionError):
            ask(port, path)
        server.wait_until(lambda: who(port) not in before)
        after = workers_of(server, port)
        assert [each in before for each in after].count(True) == 1
        assert len({each["process"] for each in before + after}) == 1


def test_workers_that_reach_their_limit_are_replaced_and_leave_nothing(serve):
    with serve("--limit-max-requests=1") as server:
        port, seen, counts = server.wait_for_log(SERVING), {}, []
        while len(seen) < 8:
            answer = who(port)
            if seen.setdefault(answer["worker"], answer) is answer:
                counts.append(len(os.listdir(f"/proc/{answer['process']}/fd")))
        assert len({each["process"] for each in seen.values()}) == 1
        assert min(counts[-3:]) <= max(counts[:2]) + 2, counts


def test_a_replacement_that_cannot_start_is_tried_ever_less_often(serve, tmp_path):
    with serve() as server:
        process = who(port := server.wait_for_log(SERVING))["process"]
        write_app(tmp_path, start="1 / 0")
        os.kill(process, signal.SIGKILL)
        delays = [server.wait_for_log(r"Another starts in (\S+) s", count) for count in (1, 2, 3)]
        assert delays == ["0.25", "0.5", "1"]
        write_app(tmp_path, version=2)
        assert who(port)["version"] == 2


def test_a_process_with_a_worker_that_hangs_drains_and_is_replaced(serve, tmp_path):
    with serve("--timeout-worker-healthcheck=2") as server:
        workers = workers_of(server, port := server.wait_for_log(SERVING))
        with connection_to(port, workers[0]) as first, connection_to(port, workers[1]) as second:
            first.request("GET", "/hang")
            second.request("GET", "/stream?until=go")
            server.wait_for_log("has not answered for 2 s")
            server.wait_until(lambda: who(port)["process"] != workers[0]["process"])
            (tmp_path / "go").touch()
            assert second.getresponse().read() == b"first\nlast\n"
            server.wait_until(lambda: not is_running(workers[0]["process"]))


def test_a_blocked_loop_gets_no_connection_and_shows_in_the_report(serve, tmp_path):
    with serve("--interpreters=3") as server, connection(server.wait_for_log(SERVING)) as client:
        blocked = get(client, "/who")["worker"]
        client.request("GET", "/block?until=go")
        server.wait_until((tmp_path / "blocked").exists)
        with contextlib.ExitStack() as stack:
            others = [stack.enter_context(connection(client.port)) for _ in range(30)]
            counts = collections.Counter(get(each, "/who")["worker"] for each in others)
        assert len(counts) == 2 and blocked not in counts
        server.process.send_signal(signal.SIGUSR1)
        server.wait_for_log("in block_the_loop")
        server.wait_for_log("MiB of shared weights", 3)


@pytest.mark.parametrize("is_reload", [False, True])
def test_sigterm_ends_a_start_that_waits(serve, tmp_path, is_reload):
    write_app(tmp_path, start="pass" if is_reload else WAITS)
    with serve() as server:
        if is_reload:
            server.wait_for_log(SERVING)
            write_app(tmp_path, start=WAITS)
            server.process.send_signal(signal.SIGHUP)
        server.wait_until((tmp_path / "waiting").exists)
        processes = children_of(server.process.pid)
        server.process.terminate()
        assert server.status() == 0 and not any(map(is_running, processes))
    assert len(list(tmp_path.glob("ended.*"))) == 2 * is_reload


def test_ctrl_c_counts_once_though_every_process_gets_it(serve, tmp_path):
    with serve() as server, open_stream(server.wait_for_log(SERVING), "go") as stream:
        os.killpg(server.process.pid, signal.SIGINT)
        server.wait_for_log("Waiting for connections to close")
        (tmp_path / "go").touch()
        assert stream.read() == b"last\n" and server.status() == 0


def test_a_worker_can_reload_and_stop_the_server_through_its_parent(serve):
    with serve() as server:
        port = server.wait_for_log(SERVING)
        ask(port, "/signal?name=SIGTTIN&to_parent=1")
        server.wait_for_log("with 3 interpreters")
        ask(port, "/signal?name=SIGTERM&to_parent=1")
        assert server.status() == 0


def test_no_process_outlives_the_supervisor(serve):
    with serve() as server:
        process = who(server.wait_for_log(SERVING))["process"]
        server.process.kill()
        deadline = time.monotonic() + PATIENCE
        while is_running(process):
            assert time.monotonic() < deadline
            time.sleep(0.05)


@pytest.mark.skipif(ctypes.util.find_library("cuda"), reason="It would need these very GPUs.")
def test_interpreters_are_dealt_to_a_process_for_each_device(serve):
    with serve("--interpreters=3", "--devices=2,0", CUDA_VISIBLE_DEVICES="5,6,7") as server:
        workers = workers_of(server, server.wait_for_log(SERVING), 3)
        assert sorted(each["gpus"] for each in workers) == ["5", "7", "7"]
        assert len({(each["gpus"], each["process"]) for each in workers}) == 2


def test_workers_pause_for_each_other_once_memory_is_short(serve, tmp_path):
    loads_alone = """import os, threading, time
 from _torch_deploy_asgi import load_turns
 looks = threading.Semaphore(0)
 load_turns.free_memory = lambda: looks.release() or {"host": 0}
 looks.acquire(), looks.acquire()
 os.mkdir("loading")
 time.sleep(1)
 os.rmdir("loading")"""
    write_app(tmp_path, start=loads_alone)
    with serve("--interpreters=3") as server:
        server.wait_for_log(SERVING)
        assert "FileExistsError" not in server.log()


def test_workers_that_run_out_of_memory_together_load_in_turns(serve, tmp_path):
    needs_all_memory = """import os, time
 try: os.mkdir(name := f"memory of {os.readlink('/proc/self')}")
 except FileExistsError: raise MemoryError
 time.sleep(2)
 os.rmdir(name)"""
    write_app(tmp_path, start=needs_all_memory)
    with (tmp_path / "settings.py").open("a") as settings:
        settings.write("start()\nstart = int\n")
    with serve() as server:
        workers_of(server, server.wait_for_log(SERVING))
        assert server.log().count("They now load in turns") == 1


def test_a_port_is_taken_even_if_another_such_server_has_it(serve):
    with serve() as first, serve(f"--port={first.wait_for_log(SERVING)}") as second:
        assert second.status() == 1
        assert "Address already in use" in second.log()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--interpreters=0", "--interpreters must be"),
        ("--port=70000", "--port must be"),
        ("--processes=0", "--processes must be"),
        ("--processes=3", "--interpreters must be"),
        ("--devices=0,x", "--devices must be"),
        ("--devices=1", "CUDA_VISIBLE_DEVICES is '3'"),
        ("--reload", "--reload is not supported"),
    ],
)
def test_a_bad_option_is_named(serve, option, message):
    with serve(option, CUDA_VISIBLE_DEVICES="3") as server:
        assert server.status() == 2
        assert message in server.log()
