"""What a torch_py_binary imports, wherever it lies and whatever it inherits."""

import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(params=["plain", "with:colon"])
def root(request, tmp_path):
    (tmp_path / request.param).symlink_to(os.environ["TEST_SRCDIR"])
    return tmp_path / request.param


def origins(root, *modules, **environment):
    program = root / os.environ["TEST_WORKSPACE"] / "tests/programs/where"
    command = [program, "parent", *modules]
    lines = subprocess.check_output(command, env=environment, cwd="/", text=True).splitlines()
    assert lines[: len(modules)] == lines[len(modules) :]
    return [Path(line) for line in lines[: len(modules)]]


def test_its_own_modules_and_packages_are_found(root):
    own, pytorch = origins(root, "tests.programs.where", "torch")
    assert own.is_relative_to(root)
    assert pytorch.is_relative_to(root) or os.environ["RULES_PYTORCH_LAUNCH_SITES"][0] == "/"


def test_an_inherited_pythonpath_adds_modules_and_replaces_none(root, tmp_path):
    taken = ["torch", "json", "tests.programs.where"]
    theirs = tmp_path / "theirs"
    theirs.mkdir()
    for name in ("torch", "json", "extra"):
        (theirs / f"{name}.py").touch()
    found = origins(root, *taken, "extra", PYTHONPATH=str(theirs))
    assert found == [*origins(root, *taken), theirs / "extra.py"]
