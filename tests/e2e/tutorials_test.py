"""Follows each tutorial as it is written, from an empty folder and with empty caches."""

import re
import shlex
import socket
import subprocess

import pytest

from tests.e2e.docs.pages import code_blocks
from tests.e2e.second_bazel import commit_checkout, users_environment

SERVE, SHIP = "docs/tutorials/serve-a-model.md", "docs/tutorials/ship-a-kernel.md"


def workspace_step():
    """With the command that leaves Bazel no outside host to try."""
    return code_blocks(SERVE)[:3]


def as_shell(language, text):
    if language == "sh":
        return text
    (name,) = re.match(r"(?:#|//) (\S+)\n", text).groups()
    return f"printf %s {shlex.quote(text)} > {name}\n"


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rules")
    commit_checkout(folder)
    return folder


@pytest.mark.parametrize(("page", "first_own_block"), [(SERVE, 3), (SHIP, 0)])
def test_it_prints_what_it_says(page, first_own_block, rules, tmp_path):
    with socket.socket() as probe:  # Nobody else may answer at the tutorial's port.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind(("127.0.0.1", 8642))
    *steps, (_, expected) = workspace_step() + code_blocks(page)[first_own_block:]
    script = "trap 'bazel clean --expunge' EXIT\n" + "".join(as_shell(*step) for step in steps)
    (tmp_path / "empty").mkdir()
    caches = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "HF_HOME": str(tmp_path / "models")}
    printed = subprocess.check_output(
        ["bash", "-ec", script],
        cwd=tmp_path / "empty",
        env=users_environment() | caches | {"RULES": str(rules)},
        text=True,
    )
    assert [line for line in expected.splitlines() if line not in printed] == []
