"""The core tests with other Pythons and torches. Each case fetches gigabytes, and takes minutes."""

import os
import re

import pytest

from tests.e2e.second_bazel import copy_checkout

CORE_TESTS = [
    "//tests/rules/extension:embedded_test",
    "//tests/rules/extension:import_test",
    "//tests/runtime/cpp_host:host_test",
    "//tests/runtime/isolation:isolation_test",
    "//tests/runtime/python_host:python_host_test",
    "//tests/runtime/pools:service_test",
]
PACKAGES = "cloudpickle\nnumpy\npyelftools\n"
ENVIRONMENTS = [path for path in os.environ.get("E2E_ENVIRONMENTS", "").split(":") if path]
OPTIONS = [
    "--cxxopt=-std=c++17",
    "--nobuild_runfile_links",
    "--noincompatible_sandbox_hermetic_tmp",
]
OPTIONS += ["--test_output=errors", "--test_timeout=1800", "--keep_going"]


@pytest.fixture
def bazel(tmp_path, start_bazel):
    started = start_bazel(copy_checkout(tmp_path))
    yield started
    started.remove()


@pytest.mark.parametrize(("python", "torch"), [("3.14", "2.14.1"), ("3.11", "2.11.0")])
def test_with_a_lock_of_the_users_own(bazel, python, torch):
    (bazel.workspace / "own").mkdir()
    (bazel.workspace / "own/wanted.in").write_text(f"torch=={torch}\n{PACKAGES}")
    (bazel.workspace / "own/BUILD.bazel").write_text(
        'load("//rules:defs.bzl", "torch_locks")\n'
        'torch_locks(name = "locks", src = "wanted.in", locks = {"cpu": "cpu.txt"})'
    )
    root = bazel.workspace / "WORKSPACE"
    chosen = f'python_version = "{python}", locks = {{"cpu": "//own:cpu.txt"}}, '
    root.write_text(re.sub(r"(?<=\npytorch_repositories\()", chosen, root.read_text()))
    bazel.succeed("run", "//own:locks.update")
    assert f"torch=={torch}" in (bazel.workspace / "own/cpu.txt").read_text()
    bazel.succeed("test", *OPTIONS, "//own:locks_test", *CORE_TESTS)


@pytest.mark.parametrize("python", ENVIRONMENTS)
def test_with_an_environment(bazel, python):
    bazel.succeed("test", *OPTIONS, f"--repo_env=PYTORCH_PYTHON={python}", *CORE_TESTS)
