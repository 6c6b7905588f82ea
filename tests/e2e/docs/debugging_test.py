"""Runs the examples of the guide to debugging."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.e2e.docs.pages import code_blocks

(COVERAGE,) = Path(os.environ["TEST_SRCDIR"]).glob("*pytorch_coverage/site")
MODEL = "def predict(x):\n    if x:\n        return 1\n    return 0\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("debugging")
    (folder / "coverage").symlink_to(COVERAGE / "coverage")
    (folder / "my_pkg").mkdir()
    (folder / "my_pkg/model.py").write_text(MODEL)
    return folder


@pytest.fixture(scope="module")
def printed(folder):
    blocks = [text.split("\n\n\n") for _, text in code_blocks("docs/serving/debugging.md")]
    functions, uses = map("\n".join, zip(*blocks, strict=True))
    (folder / "main.py").write_text(
        f"import cProfile, coverage, torch, torch_deploy\n{functions}\n"
        f"if __name__ == '__main__':\n    pool = torch_deploy.Pool(2)\n"
        + textwrap.indent(uses, "    ")
    )
    typed = "p 'x is', x\ncontinue\n"
    return subprocess.check_output([sys.executable, "main.py"], cwd=folder, input=typed, text=True)


def test_a_seed_gives_what_it_gives_in_the_host(printed):
    assert "True" in printed.replace("\n", " ").split()


def test_a_breakpoint_takes_commands(printed):
    assert "('x is', 42)" in printed


def test_the_profilers_see_the_call(printed):
    assert "aten::mm" in printed and "builtins.sorted" in printed


def test_coverage_has_the_lines_that_ran(printed, folder):
    command = [sys.executable, "-m", "coverage"]
    subprocess.run([*command, "combine"], cwd=folder, check=True)
    report = subprocess.check_output([*command, "report", "-m"], cwd=folder, text=True)
    assert "my_pkg/model.py 4 1 75% 4" in " ".join(report.split())
