"""The table's programs, with pools of the C++ API in a C++ program."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.runtime.isolation.all_programs import OF_ROWS, REFUSED
from tests.runtime.isolation.cpp_executor import CppExecutor
from tests.runtime.isolation.table import Worker, outcome, spawned

SKIPPED = 77


def run_in_cpp_host(statement):
    python = Path("/proc/self/exe").resolve()
    library = python.parents[1] / "lib/libpython{}.{}.so.1.0".format(*sys.version_info)
    source = f"from tests.runtime.isolation.cpp_host_test import *; {statement}"
    command = [Path(__file__).absolute().with_name("cpp_host"), library, python, "-c", source]
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    status = subprocess.run(command, env=variables, check=False).returncode
    if status == SKIPPED:
        pytest.skip("the program has skipped itself")
    assert status == 0


def compare(index, folder):
    try:
        expected = outcome(OF_ROWS[index], spawned, Path(folder, "processes"))
    except pytest.skip.Exception:
        sys.exit(SKIPPED)
    for number in (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)  # as a C++ program has them
    found = outcome(OF_ROWS[index], CppExecutor, Path(folder, "interpreters"))
    assert found == expected, f"\n{found}\nin place of\n{expected}"


@pytest.mark.parametrize("program", OF_ROWS, ids=lambda program: program.__name__)
def test_outcomes_agree(program, tmp_path):
    run_in_cpp_host(f"compare({OF_ROWS.index(program)}, {str(tmp_path)!r})")


def check_refusals():
    with CppExecutor() as pool:
        for change, words in REFUSED:
            with pytest.raises((PermissionError, ValueError), match=words):
                Worker(pool)(change)


def test_a_change_to_the_host_is_refused_by_name():
    run_in_cpp_host("check_refusals()")
