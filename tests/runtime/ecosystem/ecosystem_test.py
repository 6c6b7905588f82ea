"""Popular packages give the same results in three interpreters at once as in plain Python."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.runtime.ecosystem import workloads

HOST = Path(__file__).absolute().parent / "host"
GROUP = os.environ["WORKLOADS"]
INTERPRETERS = 3


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("results")
    workloads.write_package(root)
    start = f"from tests.runtime.ecosystem.workloads import run, {GROUP} as chosen\n"
    embedded = "import torch_deploy\n"
    embedded += f"run(chosen, torch_deploy.interpreter_index(), {str(root)!r}, 'embedded')"
    plain = f"for number in range({INTERPRETERS}): run(chosen, number, {str(root)!r}, 'plain')"
    commands = {
        "embedded": [HOST, str(INTERPRETERS), start + embedded],
        "plain": [sys.executable, "-c", start + plain],
    }
    shared = {**os.environ, "HOME": str(root), "OMP_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}
    processes = [
        subprocess.Popen(command, env={**shared, "TORCHINDUCTOR_CACHE_DIR": str(root / name)})
        for name, command in commands.items()
    ]
    assert [process.wait() for process in processes] == [0, 0]
    return root


def outcome(root, place, number, name):
    found = json.loads((root / f"{place}_{number}" / f"{name}.json").read_text())
    if "error" in found:
        pytest.fail(f"{place} {number}: {found['error']}", pytrace=False)
    return found["result"]


@pytest.mark.parametrize("name", [each.__name__ for each in getattr(workloads, GROUP)])
def test_equals_plain_python(root, name):
    plain = [outcome(root, "plain", number, name) for number in range(INTERPRETERS)]
    assert plain[0] != plain[1]
    assert [outcome(root, "embedded", number, name) for number in range(INTERPRETERS)] == plain
