"""Apps and options mean to `torch-deploy serve` what they mean to `uvicorn --workers`."""

import contextlib
import http.client
import json
import re
import shutil
import socket
import ssl
import subprocess
from pathlib import Path

import pytest

from tests.serving.asgi_clients import get, installed, start
from tests.serving.servers import PATIENCE, free_port

COMMANDS = {"ours": ["torch_deploy", "serve"], "uvicorn": ["uvicorn"]}
PROXIED = {"X-Forwarded-For": "192.0.2.1", "X-Forwarded-Proto": "https"}


@contextlib.contextmanager
def served(host, factory, *options, app="app:app", **variables):
    folder = factory.mktemp(host)
    shutil.copyfile(Path(__file__).with_name("asgi_programs.py"), folder / "app.py")
    (folder / "metrics").mkdir()
    command = [installed(factory.getbasetemp()) / "python", "-m", *COMMANDS[host], *options]
    command += ["--timeout-worker-healthcheck=60", "--timeout-keep-alive=600", app]
    with start(folder, *command, PROMETHEUS_MULTIPROC_DIR="metrics", **variables) as server:
        server.folder = folder
        server.wait_for_log("Application startup complete", 2)
        yield server


def run_programs(host, factory, loop):
    port, workers = free_port(), {}
    with served(host, factory, "--workers=2", f"--port={port}", f"--loop={loop}") as server:
        while len(workers) < 2:
            client = http.client.HTTPConnection("127.0.0.1", port, PATIENCE)
            if workers.setdefault(get(client, "/who")["worker"], client) is not client:
                client.close()

        def of_each(path):
            return [get(client, path) for client in workers.values()]

        paths = "/job", "/surroundings", "/children", "/child_in_a_thread", "/process_pool"
        seen = {path: of_each(path) for path in (*paths, *["/hit"] * 3, "/hits")}
        seen["pids"], seen["names"] = len(set(of_each("/pid"))), sorted(of_each("/name"))
        for client in workers.values():
            client.close()
        server.process.terminate()
        seen["status"] = server.status()
        seen["files"] = sorted(each.stem for each in server.folder.glob("[es]*.*"))
        seen["tracebacks"] = server.log().count("Traceback")
    return seen


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_app_style_programs_agree(tmp_path_factory, loop):
    expected = run_programs("uvicorn", tmp_path_factory, loop)
    assert (
        expected["/hits"] == [[3, 3]] * 2 and expected["files"] == ["ended"] * 2 + ["sigterm"] * 2
    )
    assert run_programs("ours", tmp_path_factory, loop) == expected


def observe(client, headers=PROXIED):
    with contextlib.closing(client):
        client.request("GET", "/request", headers=headers)
        response = client.getresponse()
        names = sorted(
            f"{name}: {value}" for name, value in response.getheaders() if name != "date"
        )
        return json.load(response), names, get(client, "/surroundings")


@pytest.fixture
def alike(tmp_path_factory):
    def compare(run):
        """`run` gets a function that starts a server."""

        def under(host):
            return run(lambda *args, **kwargs: served(host, tmp_path_factory, *args, **kwargs))

        expected = under("uvicorn")
        assert under("ours") == expected
        return expected

    return compare


def test_variables_an_env_file_a_factory_and_a_log_config(alike, tmp_path):
    (tmp_path / "env").write_text("TENANT=acme\nWEB_CONCURRENCY=2\n")
    logging = {
        "version": 1,
        "formatters": {"own": {"format": "own: %(message)s"}},
        "handlers": {"own": {"class": "logging.StreamHandler", "formatter": "own"}},
        "loggers": {"uvicorn": {"handlers": ["own"], "level": "INFO"}},
    }
    (tmp_path / "log.json").write_text(json.dumps(logging))

    def run(serve):
        options = [f"--env-file={tmp_path}/env", f"--log-config={tmp_path}/log.json", "--factory"]
        options += ["--header=x-team:ml", "--no-server-header"]
        variables = {"UVICORN_PORT": str(port := free_port()), "UVICORN_ROOT_PATH": "/api"}
        with serve(*options, app="app:make_app", UVICORN_PROXY_HEADERS="0", **variables) as server:
            seen = observe(http.client.HTTPConnection("127.0.0.1", port, PATIENCE))
            return *seen, re.findall(r'own: \S+ - ("GET \S+request)', server.log())

    request, headers, surroundings, logged = alike(run)
    assert request == ["http", "/api", "/api/request", "127.0.0.1"]
    assert "x-team: ml" in headers and "acme" in surroundings and logged


@pytest.mark.skipif(not shutil.which("openssl"), reason="It makes the certificate.")
@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_tls(alike, tmp_path, loop):
    command = "openssl req -x509 -newkey rsa:2048 -keyout key -out cert -passout pass:secret"
    command += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.create_default_context(cafile=tmp_path / "cert")

    def run(serve):
        options = [f"--ssl-{kind}file={tmp_path}/{kind}" for kind in ("key", "cert")]
        options += ["--ssl-keyfile-password=secret", f"--port={(port := free_port())}"]
        with serve("--workers=2", f"--loop={loop}", *options) as server:
            with pytest.raises((OSError, http.client.HTTPException)):
                observe(http.client.HTTPConnection("127.0.0.1", port, PATIENCE))
            seen = observe(http.client.HTTPSConnection("127.0.0.1", port, context=context), {})
            return seen, "Traceback" in server.log()

    assert alike(run)[0][0][0] == "https"


def test_a_unix_socket_behind_a_proxy(alike, tmp_path_factory):
    def run(serve):
        with serve("--workers=2", "--uds=socket", "--forwarded-allow-ips=*") as server:
            client = http.client.HTTPConnection("app")
            client.sock = socket.socket(socket.AF_UNIX)
            with contextlib.chdir(server.folder):  # The whole path may be too long.
                client.sock.connect("socket")
            seen = observe(client)
            server.process.terminate()
            return seen, server.status(), (server.folder / "socket").exists()

    assert alike(run)[0][0] == ["https", "", "/request", "192.0.2.1"]


def test_a_socket_that_is_inherited(alike):
    def run(serve):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            number = listener.fileno()
            with serve("--workers=2", f"--fd={number}", pass_fds=[number]):
                return observe(http.client.HTTPConnection(*listener.getsockname(), PATIENCE))

    assert alike(run)[0][-1] == "192.0.2.1"
