"""pypi_archive's tool, against an index that is a local folder."""

import hashlib
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.rules.extension.support import run

TOOL = os.path.abspath("rules/private/pypi/fetch_source.py")
(PINNED_PIP,) = Path(os.environ["TEST_SRCDIR"]).glob("*pytorch_tools/site")


@pytest.fixture
def archive(tmp_path):
    (tmp_path / "demo-1.0").mkdir()
    (tmp_path / "demo-1.0" / "setup.py").write_text("raise SystemExit('setup.py must not run')")
    return Path(shutil.make_archive(tmp_path / "index" / "demo-1.0", "gztar", tmp_path, "demo-1.0"))


def fetch(archive, version, sha256):
    environment = {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_FIND_LINKS": str(archive.parent),
        "PIP_NO_CACHE_DIR": "1",
        "PIP_NO_INDEX": "1",
        "PYTHONPATH": f"{os.path.abspath('rules/private/common')}:{PINNED_PIP}",
    }
    command = [sys.executable, "-B", TOOL, "demo", version, sha256]
    return run(*command, cwd=archive.parents[1], env=environment)


def test_fetches_without_running_setup_py(archive, tmp_path):
    result = fetch(archive, "1.0", hashlib.sha256(archive.read_bytes()).hexdigest())
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == {"file": archive.name, "top_folder": "demo-1.0"}
    assert (tmp_path / archive.name).read_bytes() == archive.read_bytes()


def test_a_wrong_hash_names_both_and_keeps_nothing(archive, tmp_path):
    result = fetch(archive, "1.0", "0" * 64)
    assert f"{hashlib.sha256(archive.read_bytes()).hexdigest()}, not {'0' * 64}" in result.stderr
    assert not (tmp_path / archive.name).exists()


def test_an_unknown_version_lists_the_known_ones(archive):
    assert "no source archive of demo 2.0 (it has: 1.0)" in fetch(archive, "2.0", "0" * 64).stderr
