"""`torch-deploy serve`, as pip installs it, beside `uvicorn --workers`."""

import contextlib
import http.client
import json
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from wheels import Environment, wheel_of

from tests.serving.servers import (
    PATIENCE,
    Server,
    free_port,
    interpreter_count,
    is_refused,
    weight_files,
    wheel_folder,
)

WEBSOCKETS = wheel_folder("serving_clients") / "websockets"
sys.path.append(str(WEBSOCKETS.parent))
from websockets.sync.client import connect  # noqa: E402

SERVING = r"Serving app:app on http://127\.0\.0\.1:(\d+) "
WIDTH = 2048


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("environment"))
    environment.install(f"{wheel_of('interpreter/python/wheel')}[serve]")
    (environment.site / "websockets").symlink_to(WEBSOCKETS)
    return environment.folder / "bin"


def write_app(folder, version=1, width=0, start="pass"):
    shutil.copyfile(Path(__file__).with_name("asgi_app.py"), folder / "app.py")
    source = f"VERSION = {version}\nWIDTH = {width}\ndef start(): {start}\n"
    (folder / "settings.py").write_text(source)


def start(folder, *command):
    return Server(command, cwd=folder, env={"PYTHONDONTWRITEBYTECODE": "1"})


@pytest.fixture
def serve(programs, tmp_path):
    write_app(tmp_path)
    command = [programs / "torch-deploy", "serve", "--interpreters=2", "--port=0"]
    return lambda *options, app="app:app": start(tmp_path, *command, app, *options)


def connection(port):
    return contextlib.closing(http.client.HTTPConnection("127.0.0.1", int(port), PATIENCE))


def ask(port, path, body=None):
    with connection(port) as client:
        kind = {"content-type": "application/json"}
        client.request("POST" if body else "GET", path, body and json.dumps(body), kind)
        response = client.getresponse()
        headers = {name: value for name, value in response.getheaders() if name != "date"}
        return response.status, headers, response.read()


def who(port):
    return json.loads(ask(port, "/who")[2])


@contextlib.contextmanager
def open_stream(port, until):
    with connection(port) as client:
        client.request("GET", f"/stream?until={until}")
        response = client.getresponse()
        assert response.readline() == b"first\n"
        yield response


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
        assert {each["process"] for each in seen} == {ours.process.pid}
        first, second = weight_files(ours.process.pid)
        assert first == second and first[1] > 2 * WIDTH * WIDTH * 4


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


def test_sighup_reloads_under_load_with_no_failed_request(serve, tmp_path):
    done = threading.Event()

    def keep_asking(port, headers):
        versions = set()
        with connection(port) as client:
            while not done.is_set():
                client.request("GET", "/who", headers=headers)
                versions.add(json.load(client.getresponse())["version"])
        return versions

    with serve() as server, ThreadPoolExecutor(4) as threads:
        port = server.wait_for_log(SERVING)
        kinds = [{}, {"connection": "close"}] * 2
        clients = [threads.submit(keep_asking, port, headers) for headers in kinds]
        try:
            for version in (2, 3, 4):
                with open_stream(port, f"go{version}") as stream:
                    write_app(tmp_path, version)
                    server.process.send_signal(signal.SIGHUP)
                    server.wait_for_log(SERVING, version)
                    server.wait_for_log("Waiting for connections to close", version - 1)
                    (tmp_path / f"go{version}").touch()
                    assert stream.read() == b"last\n"
                server.wait_for_log("The old workers have ended", version - 1)
                assert who(port)["version"] == version
        finally:
            done.set()
        assert all(client.result() >= {2, 3, 4} for client in clients)
        assert interpreter_count(server.process.pid) == 4
        assert "Traceback" not in server.log()

        (tmp_path / "settings.py").write_text("import half_written")
        server.process.send_signal(signal.SIGHUP)
        server.wait_for_log("No module named 'half_written'")
        assert who(port)["version"] == 4


@pytest.mark.parametrize(
    ("app", "start", "cause"),
    [
        ("absent:app", "pass", 'Could not import module "absent"'),
        ("app:absent", "pass", 'Attribute "absent" not found'),
        ("app:app", "pass\n1 / 0", 'settings.py", line 4'),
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


def test_a_worker_that_fails_ends_the_server(serve):
    with serve() as server, connection(server.wait_for_log(SERVING)) as client:
        client.request("GET", "/stop_loop")
        assert server.status() == 1
        assert "Event loop stopped" in server.log()


def test_a_port_is_taken_even_if_another_such_server_has_it(serve):
    with serve() as first, serve(f"--port={first.wait_for_log(SERVING)}") as second:
        assert second.status() == 1
        assert "Address already in use" in second.log()


@pytest.mark.parametrize("option", ["--interpreters=0", "--port=70000"])
def test_a_bad_option_is_named(serve, option):
    with serve(option) as server:
        assert server.status() == 2
        assert f"{option.partition('=')[0]} must be" in server.log()
