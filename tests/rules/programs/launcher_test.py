"""What a torch_py_binary imports, wherever it lies and whatever it inherits."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(params=["plain", "with:colon"])
def root(request, tmp_path):
    (tmp_path / request.param).symlink_to(os.environ["TEST_SRCDIR"])
    return tmp_path / request.param


def origins(root, *modules, **environment):
    program = root / os.environ["TEST_WORKSPACE"] / "tests/rules/programs/where"
    command = [program, "parent", *modules]
    lines = subprocess.check_output(command, env=environment, cwd="/", text=True).splitlines()
    assert lines[: len(modules)] == lines[len(modules) :]
    return [Path(line) for line in lines[: len(modules)]]


def test_its_own_modules_and_packages_are_found(root):
    own, pytorch = origins(root, "tests.rules.programs.where", "torch")
    assert own.is_relative_to(root)
    assert pytorch.is_relative_to(root) or os.environ["RULES_PYTORCH_LAUNCH_SITES"][0] == "/"


def test_an_inherited_pythonpath_adds_modules_and_replaces_none(root, tmp_path):
    taken = ["torch", "json", "tests.rules.programs.where"]
    theirs = tmp_path / "theirs"
    theirs.mkdir()
    for name in ("torch", "json", "extra"):
        (theirs / f"{name}.py").touch()
    found = origins(root, *taken, "extra", PYTHONPATH=str(theirs))
    assert found == [*origins(root, *taken), theirs / "extra.py"]


@pytest.mark.skipif(os.environ["RULES_PYTORCH_LAUNCH_SITES"][0] == "/", reason="needs a lock")
def test_the_programs_of_wheels_are_on_the_path_and_run_on_our_python():
    assert Path(shutil.which("ninja")).is_relative_to(os.environ["TEST_SRCDIR"])
    assert subprocess.check_output(["ninja", "--version"], text=True).startswith("1.")
    only_ours = os.environ | {"PATH": os.path.dirname(shutil.which("ninja"))}
    printed = subprocess.check_output(["pytest", "--version"], env=only_ours, text=True)
    assert printed == f"pytest {pytest.__version__}\n"
