"""A torch_pytest fails if it runs no test."""

import os
import subprocess
import sys

import pytest

RUNNER = os.path.abspath(sys.argv[0])
MARKED = "@pytest.mark.skip(reason='no widget')\ndef test_marked(): pass\n"
LATE = "def test_late(): pytest.skip('no widget')\n"
PASSES = "def test_passes(): pass\n"


@pytest.fixture
def run(tmp_path):
    def run(source, shard=None):
        (tmp_path / "a_test.py").write_text("import pytest\n" + source)
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("TEST", "XML_"))}
        if shard is not None:
            environment["TEST_SHARD_STATUS_FILE"] = str(tmp_path / "status")
            environment |= {"TEST_SHARD_INDEX": str(shard), "TEST_TOTAL_SHARDS": "2"}
        command = [sys.executable, RUNNER, "./a_test.py"]
        return subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True
        )

    return run


@pytest.mark.parametrize(
    ("source", "shard"),
    [
        (MARKED, None),
        (LATE, None),
        ("pytest.skip('no widget', allow_module_level=True)", None),
        (MARKED + LATE, 1),
    ],
)
def test_nothing_but_skips_fails_with_the_reason(run, source, shard):
    result = run(source, shard)
    assert result.returncode == 1
    assert "Every test was skipped, so this target checked nothing: no widget." in result.stderr


@pytest.mark.parametrize(
    ("source", "shard"),
    [
        (MARKED + PASSES, None),
        (MARKED + "@pytest.mark.xfail\ndef test_known(): assert 0\n", None),
        (LATE + PASSES, 0),
        (LATE + PASSES, 1),
    ],
)
def test_one_test_that_runs_is_enough_even_in_another_shard(run, source, shard):
    result = run(source, shard)
    assert result.returncode == 0, result.stdout + result.stderr
