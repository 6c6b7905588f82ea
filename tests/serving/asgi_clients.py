"""Installs the wheel, starts servers of ASGI apps, and asks them."""

import contextlib
import functools
import http.client
import json
import shutil
from pathlib import Path

from wheels import Environment, wheel_of

from tests.serving.servers import PATIENCE, Server, wheel_folder

CLIENTS = wheel_folder("serving_clients")
SERVING = r"Serving app:app on https?://127\.0\.0\.1:(\d+) "


@functools.cache
def installed(temporary_folder):
    """The folder of programs of an environment that has the wheel."""
    environment = Environment(temporary_folder / "environment")
    environment.install(f"{wheel_of('interpreter/python/wheel')}[serve]")
    for name in ("dotenv", "prometheus_client", "uvloop", "websockets"):
        if not (environment.site / name).exists():
            (environment.site / name).symlink_to(CLIENTS / name)
    return environment.folder / "bin"


def write_app(folder, version=1, width=0, start="pass"):
    shutil.copyfile(Path(__file__).with_name("asgi_app.py"), folder / "app.py")
    source = f"VERSION = {version}\nWIDTH = {width}\ndef start():\n {start}\n"
    (folder / "settings.py").write_text(source)


def start(folder, *command, pass_fds=(), **variables):
    variables["PYTHONDONTWRITEBYTECODE"] = "1"
    return Server(command, cwd=folder, env=variables, pass_fds=pass_fds)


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


def get(client, path):
    client.request("GET", path)
    return json.load(client.getresponse())


@contextlib.contextmanager
def connection_to(port, worker):
    while True:
        with connection(port) as client:
            if get(client, "/who") == worker:
                yield client
                return


def workers_of(server, port, count=2):
    """What each worker says of itself."""
    seen = {}

    def are_all_seen():
        answer = who(port)
        seen[answer["worker"]] = answer
        return len(seen) == count

    server.wait_until(are_all_seen)
    return list(seen.values())
