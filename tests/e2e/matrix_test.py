"""Stacks and torch_wheel_matrix, with torches of empty files. Nothing is compiled."""

import json
from collections import Counter
from pathlib import Path

import pytest

from tests.e2e.tiny_wheels import write_wheel
from tests.e2e.tiny_workspace import LOCKS, TinyWorkspace

BUILD = """
load("@rules_cc//cc:defs.bzl", "cc_library")
load("@rules_pytorch//rules:defs.bzl", "torch_extension", "torch_library", "torch_wheel")
load("@rules_pytorch//rules:defs.bzl", "torch_wheel_matrix")

cc_library(name = "plain", srcs = ["plain.cc"])
cc_library(name = "with_python", srcs = ["with_python.cc"], deps = ["@pytorch//:python_headers"])
torch_library(name = "no_torch", srcs = ["no_torch.cc"], uses_torch = False, deps = ["plain"])
torch_library(name = "with_torch", srcs = ["with_torch.cc"])
torch_extension(name = "ops", srcs = ["ops.cc"], deps = ["no_torch", "with_python", "with_torch"])
torch_extension(name = "limited", srcs = ["ops.cc"], py_limited_api = "3.11")

torch_wheel(name = "wheel", distribution = "ops", version = "1+torch{torch}", deps = ["ops"])
torch_wheel(name = "one_name", distribution = "ops", version = "1", deps = ["ops"])
torch_wheel(name = "any_python", distribution = "ops", version = "1", deps = ["limited"])

ALL = ["default", "older", "py312", "py312_older"]
torch_wheel_matrix(name = "release", wheel = "wheel", stacks = ALL)
torch_wheel_matrix(name = "abi3", wheel = "any_python", stacks = ["default", "py312"])
torch_wheel_matrix(name = "clash", wheel = "one_name", stacks = ["default", "older"])
torch_wheel_matrix(name = "typo", wheel = "wheel", stacks = ["py321"])
torch_wheel_matrix(name = "no_lock", wheel = "wheel", stacks = ["older"], accelerators = ["cuda"])

torch_py_binary(name = "main", srcs = ["versions.py"])
torch_locks(name = "locks", src = "a.in", locks = {"cpu": "a.txt"}, python_version = "3.12")
"""
STACKS = {
    "older": {"python_version": "3.11", "locks": {"cpu": "//:older.txt"}},
    "py312": {"python_version": "3.12", "locks": {"cpu": "//:lock.txt"}},
    "py312_older": {"python_version": "3.12", "locks": {"cpu": "//:older.txt"}},
}
LIBRARIES = ["c10", "torch", "torch_cpu", "torch_python"]


def write_torch(folder, version):
    files = {f"torch/lib/lib{name}.so": "" for name in LIBRARIES}
    files |= {"torch/include/torch/library.h": "", "torch/__init__.py": f"version = {version!r}"}
    return write_wheel(folder, "torch", version, files)


@pytest.fixture(scope="module", params=["workspace", "bzlmod"])
def workspace(request, tmp_path_factory, start_bazel):
    is_module = request.param == "bzlmod"
    made = TinyWorkspace(tmp_path_factory.mktemp("matrix"), start_bazel, bzlmod=is_module)
    made.pins["torch"] = write_torch(made.wheels, "2.13.0")
    older = f"{made.pins['sources']}\n{write_torch(made.wheels, '2.12.1')}\n"
    (made.folder / "older.txt").write_text(older)
    (made.folder / "a.in").write_text(f"{made.pins['sources']}\ntorch==2.12.1\n")
    code = "import sys, torch; print('python', sys.version_info.minor, 'torch', torch.version)"
    (made.folder / "versions.py").write_text(code)
    if is_module:
        tag = "pytorch.stack(name = {0!r}, python_version = {python_version!r}, locks = {locks})"
        tags = [tag.format(name, **stack) for name, stack in STACKS.items()]
        more = "\n".join(['bazel_dep(name = "rules_cc")', *tags])
        made.bazel.options += made.write(build=BUILD, more=more)
    else:
        made.bazel.options += made.write(f"{LOCKS}, stacks = {STACKS}", BUILD)
    yield made
    made.bazel.remove()


def wheels(workspace, target):
    printed = workspace.bazel.succeed("cquery", "--output=files", target)
    return sorted(Path(line).name for line in printed.splitlines() if line.endswith(".whl"))


def test_there_is_a_wheel_for_each_stack(workspace):
    assert wheels(workspace, "//:release") == [
        f"ops-1+torch{torch}-{python}-{python}-linux_x86_64.whl"
        for torch in ("2.12.1", "2.13.0")
        for python in ("cp311", "cp312")
    ]
    assert wheels(workspace, "//:abi3") == ["ops-1-cp311-abi3-linux_x86_64.whl"]


def test_what_needs_neither_python_nor_torch_is_compiled_once(workspace):
    printed = workspace.bazel.run("aquery", "--output=jsonproto", "deps(//:release)").stdout
    actions = json.loads(printed)["actions"]
    links = [each["arguments"] for each in actions if each["mnemonic"] == "TorchLink"]
    copies = Counter(Path(word).name for word in {word for link in links for word in link})
    names = ["libplain.a", "no_torch.cc.o", "with_torch.cc.o", "ops.cc.o"]
    assert [copies[name] for name in names] == [1, 1, 4, 4]
    for link in links:
        (with_python,) = (word for word in link if word.endswith("/libwith_python.a"))
        output = link[link.index("-o") + 1]
        if ".cpython-312" in output:
            assert Path(with_python).parent == Path(output).parent


def test_the_flag_chooses_a_programs_python_and_torch(workspace):
    flag = "--@rules_pytorch//rules/config:stack=py312_older"
    assert "python 12 torch 2.12.1" in workspace.bazel.succeed("run", flag, "//:main")
    assert "python 11 torch 2.13.0" in workspace.bazel.succeed("run", "//:main")


def test_locks_are_made_for_a_stacks_python(workspace):
    workspace.bazel.succeed("run", "//:locks.update")
    assert "for Python 3.12" in (workspace.folder / "a.txt").read_text()


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("clash", "torch 2.13.0 (cpu) and torch 2.12.1 (cpu) would both be ops-1-cp311"),
        ("typo", 'Unknown stack "py321". Choose one of: default, older, py312, py312_older'),
        ("no_lock", 'Give the stack older `locks` with an entry "cuda"'),
    ],
)
def test_bad_input_names_the_cause(workspace, target, message):
    assert message in workspace.bazel.fail("build", "--nobuild", f"//:{target}")
