"""Fetches that go wrong leave nothing half made, and the next run works."""

import os
import signal
import subprocess

import pytest

from tests.e2e.mock_index import mock_index
from tests.e2e.second_bazel import copy_checkout
from tests.e2e.tiny_wheels import write_wheel
from tests.e2e.tiny_workspace import TinyWorkspace

QUICK_PIP = {"PIP_NO_CACHE_DIR": "1", "PIP_RESUME_RETRIES": "0", "PIP_RETRIES": "0"}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, start_bazel):
    return TinyWorkspace(tmp_path_factory.mktemp("workspace"), start_bazel, bzlmod=True)


@pytest.fixture
def index(workspace):
    with mock_index(workspace.wheels) as served:
        yield served


def served_helper(workspace, index, version, size=1000):
    files = {"helper.py": f"print('helper {version}')", "filler.bin": os.urandom(size)}
    pin = write_wheel(workspace.wheels, "helper", version, files)
    return {"sources": f"--no-index\n--find-links {index.url}", "helper": pin}


def test_a_download_that_is_cut_off(workspace, index):
    pins = served_helper(workspace, index, "2.0")
    index.fault = "cut"
    assert "could not fetch a wheel of" in workspace.error(env=QUICK_PIP, **pins)
    index.fault = None
    assert "helper 2.0" in workspace.run(**pins)


@pytest.mark.parametrize("version", ["3.1", "3.2"], ids=["Ctrl-C", "server killed"])
def test_a_download_that_is_interrupted(workspace, index, version):
    pins = served_helper(workspace, index, version)
    index.fault = "stall"
    build = workspace.bazel.start("build", *workspace.write(**pins), "//:main", env=QUICK_PIP)
    assert index.stalled.wait(600)
    if version == "3.1":
        build.send_signal(signal.SIGINT)
    else:
        server = (workspace.bazel.output_base / "server" / "server.pid.txt").read_text()
        os.kill(int(server), signal.SIGKILL)
    build.communicate()
    assert build.returncode != 0
    index.fault = None
    index.released.set()
    assert f"helper {version}" in workspace.run(**pins)


def test_pytorchs_index_is_asked_for_a_build_that_the_users_sources_lack(
    workspace, index, tmp_path
):
    files = {"torch/__init__.py": "print('the cpu build')"}
    pin = write_wheel(workspace.wheels / "cpu" / "torch", "torch", "2.12.9+cpu", files)
    sources = "--index-url file:///no/index\n--find-links wheels"
    # With a constraint, pip reports a missing version as a conflict.
    (tmp_path / "limits.txt").write_text("torch<3")
    env = {"RULES_PYTORCH_TORCH_INDEX": index.url, "PIP_CONSTRAINT": f"{tmp_path}/limits.txt"}
    assert "could not fetch a wheel of torch 2.12.9+cpu" in workspace.error(env=env, torch=pin)
    assert not index.requests, "--no-index must hold"
    assert "the cpu build" in workspace.run(env=env, sources=sources, torch=pin)
    assert all(path.startswith("/cpu/torch/") for path in index.requests)


def test_two_builds_at_once_and_then_one_from_the_repository_cache(
    workspace, index, tmp_path, start_bazel
):
    (tmp_path / "no_hosts").write_text("block *")
    options = [
        *workspace.write(**served_helper(workspace, index, "4.0")),
        "--noexperimental_repository_disable_download",
        f"--experimental_downloader_config={tmp_path}/no_hosts",
        f"--repository_cache={tmp_path}/cache",
        "//:main",
    ]
    other = start_bazel(workspace.folder, workspace.bazel.options)
    builds = [bazel.start("run", *options) for bazel in (workspace.bazel, other)]
    for build in builds:
        output, errors = build.communicate()
        assert "helper 4.0" in output, errors
    other.remove()
    index.requests.clear()
    assert "helper 4.0" in other.succeed("run", *options, env=QUICK_PIP)
    assert not index.requests


def test_an_edit_to_our_tools_fetches_no_wheel_again(workspace, index, tmp_path):
    pins = served_helper(workspace, index, "6.0")
    option = f"--override_module=rules_pytorch={copy_checkout(tmp_path)}"
    assert "helper 6.0" in workspace.run(option, env=QUICK_PIP, **pins)
    assert index.requests
    index.requests.clear()
    for tool in tmp_path.glob("rules/private/*/*.py"):
        tool.write_text(tool.read_text() + "# Edited\n")
    assert "helper 6.0" in workspace.run(option, env=QUICK_PIP, **pins)
    assert not index.requests


@pytest.fixture
def small_disk(tmp_path):
    command = ["mount", "-t", "tmpfs", "-o", "size=400m", "tmpfs", tmp_path]
    if subprocess.run(command, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk(workspace, index, small_disk, start_bazel):
    bazel = start_bazel(workspace.folder, workspace.bazel.options, small_disk / "output_base")
    bazel.succeed("run", *workspace.write(), "//:main")
    options = workspace.write(**served_helper(workspace, index, "5.0", size=20 << 20))
    room = os.statvfs(small_disk)
    (small_disk / "filler").write_bytes(bytes(room.f_bavail * room.f_frsize - (10 << 20)))
    # Bazel writes to that disk too, and may fail before the fetch does.
    expected = "The disk is full. Free some space"
    for _ in range(3):
        if expected in (printed := bazel.fail("run", *options, "//:main")):
            break
    assert expected in printed, printed
    (small_disk / "filler").unlink()
    assert "helper 5.0" in bazel.succeed("run", *options, "//:main")
    bazel.run("shutdown")
