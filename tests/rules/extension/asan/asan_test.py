import os
import re

from tests.rules.extension.support import run


def test_a_pytest_passes_until_its_extension_reads_past_the_end():
    environment = {"PATH": os.environ["PATH"], "RUNFILES_DIR": os.environ["TEST_SRCDIR"]}
    result = run("tests/rules/extension/asan/reads_under_asan", "-v", env=environment)
    assert "test_within_bounds PASSED" in result.stdout, result.stdout + result.stderr
    assert result.returncode
    assert re.search(r"heap-buffer-overflow .*overflow\.cc:8", result.stderr), result.stderr
