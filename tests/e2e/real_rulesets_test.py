"""The downstream cases that no stand-in can run. They need E2E_RULESETS."""

import subprocess
import sys

import pytest

from tests.e2e.downstream_workspace import TARGETS, Downstream, from_archive
from tests.e2e.second_bazel import CHECKOUT, major_version
from tests.e2e.tiny_wheels import write_wheel

PIP_PARSE = {
    "bzlmod": """
pip = use_extension("@rules_python//python/extensions:pip.bzl", "pip")
pip.parse(hub_name = "own_pip", python_version = "3.11", {})
use_repo(pip, "own_pip")
""",
    "workspace": """
load("@rules_python//python:pip.bzl", "pip_parse")
pip_parse(name = "own_pip", {})
load("@own_pip//:requirements.bzl", "install_deps")
install_deps()
""",
}


@pytest.fixture(scope="module", params=["bzlmod"] + ["workspace"] * (major_version() < 9))
def downstream(request, tmp_path_factory, start_bazel):
    made = Downstream(request.param, tmp_path_factory.mktemp("first"), start_bazel)
    made.borrow()
    yield made
    made.bazel.run("shutdown")


def test_beside_pip_parse(downstream):
    wheels = downstream.folder / "own_pip" / "wheels"
    pins = [
        write_wheel(wheels, "helper", "1.0", {"helper.py": "SIZE = 3"}),
        write_wheel(wheels, "torch", "2.12.0", {"torch/__init__.py": ""}),
    ]
    (downstream.folder / "own_pip" / "lock.txt").write_text("\n".join(pins))
    arguments = (
        f'requirements_lock = "//own_pip:lock.txt", python_interpreter = "{sys.executable}",'
        f' extra_pip_args = ["--no-index", "--find-links={wheels}"]'
    )
    downstream.take_rules(
        from_archive(downstream.kind), PIP_PARSE[downstream.kind].format(arguments)
    )
    assert "2 tests pass" in downstream.test("//own_pip:all")
    message = downstream.bazel.fail("build", "//own_pip:second_torch")
    assert "depends on a second torch" in message


def test_one_lock_serves_pip_parse_and_us(downstream):
    lock = (CHECKOUT / "third_party/locks/cpu.txt").read_text()
    (downstream.folder / "one_lock" / "lock.txt").write_text(lock)
    arguments = (
        f'requirements_lock = "//one_lock:lock.txt", python_interpreter = "{sys.executable}"'
    )
    arguments += ", isolated = False"  # It needs the user's pip settings, as we do.
    downstream.take_rules(
        from_archive(downstream.kind), PIP_PARSE[downstream.kind].format(arguments)
    )
    assert "3 tests pass" in downstream.test("//one_lock:all")


def test_with_a_rules_based_clang_toolchain(downstream):
    if downstream.kind != "bzlmod":
        pytest.skip("one kind of workspace is enough")
    downstream.take_rules(
        from_archive("bzlmod"), 'bazel_dep(name = "rules_cc", version = "0.2.17")'
    )
    clang = "--extra_toolchains=//clang:toolchain"
    assert "out of 5 tests: 5 tests pass" in downstream.test(clang, *TARGETS)
    downstream.bazel.succeed("build", clang, "//kernels:wheel", "//server:norm")
    command = ["readelf", "--string-dump=.comment", downstream.folder / "bazel-bin/server/norm"]
    assert "clang version" in subprocess.check_output(command, text=True)
