"""pip and uv install torch-deploy from source, on a machine with no Bazel and no compiler."""

import os
import re
import shutil
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

from tests.e2e.docs.pages import code_blocks
from tests.e2e.second_bazel import SITE, commit_checkout, users_environment

OF_A_DEVELOPER = re.compile(
    r".*(bazel|gcc|g\+\+|clang).*|(.*-)?(ar|as|c\+\+|cc|cpp|ld|ld\..*|nm|objcopy)"
)
APP = """
async def app(scope, receive, send):
    if scope["type"] == "http":
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"served"})
"""


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    programs = tmp_path_factory.mktemp("programs")
    for path in [*Path("/usr/bin").iterdir(), *map(Path, filter(None, [shutil.which("uv")]))]:
        if not OF_A_DEVELOPER.fullmatch(path.name) and not (programs / path.name).is_symlink():
            (programs / path.name).symlink_to(path)
    return users_environment() | {"PATH": str(programs)}


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    commit_checkout(folder)
    return folder


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    """The requirements are this test's own packages, and the runtime is compiled once."""
    cache = os.environ.get("E2E_DISK_CACHE") or tmp_path_factory.mktemp("cache")
    return [f"--config-settings=bazel-flags=--disk_cache={cache}"]


@pytest.fixture
def python(tmp_path):
    subprocess.run(
        ["python3.11", "-m", "venv", tmp_path / "env"], env=users_environment(), check=True
    )
    (tmp_path / "env/lib/python3.11/site-packages/requirements.pth").write_text(f"{SITE}\n")
    return tmp_path / "env/bin/python"


def assert_works(python, variables, folder):
    blocks = dict(code_blocks("README.md"))
    (folder / "program.py").write_text(blocks["python"])
    printed = subprocess.check_output([python, "program.py"], cwd=folder, env=variables, text=True)
    assert printed == blocks["text"]

    (folder / "app.py").write_text(APP)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        python.with_name("torch-deploy"),
        "serve",
        "app:app",
        "--interpreters=2",
        f"--port={port}",
    ]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, cwd=folder, env=variables) as server:
        try:
            while server.poll() is None:
                try:
                    assert opener.open(f"http://127.0.0.1:{port}").read() == b"served"
                    return
                except urllib.error.URLError:
                    time.sleep(0.2)
            pytest.fail("The server has ended.")
        finally:
            server.terminate()


def test_pip_installs_it_from_a_git_url(clone, options, python, variables, tmp_path):
    command = [python, "-m", "pip", "install", *options, "git+" + clone.as_uri()]
    subprocess.run(command, env=variables, check=True)
    assert_works(python, variables, tmp_path)


@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv on PATH")
def test_uv_installs_it_from_its_source_archive(clone, options, python, variables, tmp_path):
    options = [*options, "--no-cache", "--python", python]
    subprocess.run(
        ["uv", "build", "--sdist", *options, "-o", tmp_path, clone], env=variables, check=True
    )
    (archive,) = tmp_path.glob("torch_deploy-*.tar.gz")
    subprocess.run(
        ["uv", "pip", "install", "--no-deps", *options, archive], env=variables, check=True
    )
    assert_works(python, variables, tmp_path)
