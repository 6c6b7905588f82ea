import os
import subprocess
from pathlib import Path

import pytest
import torch

CHECKOUT = Path(__file__).resolve().parents[2]


class Bazel:
    """A second Bazel, with an output base of its own."""

    checkout = CHECKOUT
    # The repositories that the first Bazel has fetched.
    fetched = next(p for p in Path(torch.__file__).resolve().parents if p.name == "external")

    def __init__(self, workspace, output_base):
        self.workspace = workspace
        self.output_base = output_base

    def borrow(self, *patterns):
        """Options that use the first Bazel's repositories, rather than fetch them again."""
        folders = [path for pattern in patterns for path in self.fetched.glob(pattern)]
        return [f"--override_repository={path.name}={path}" for path in folders]

    def run(self, *arguments):
        # Bazel behaves differently inside a test, and would find the test's own packages.
        foreign = ("TEST_", "PYTHON", "RUNFILES_", "RULES_PYTORCH_SITES", "XML_OUTPUT_FILE")
        environment = {k: v for k, v in os.environ.items() if not k.startswith(foreign)}
        startup = [
            f"--output_base={self.output_base}",
            "--ignore_all_rc_files",
            "--max_idle_secs=300",
        ]
        offline = ["--noenable_bzlmod", "--experimental_repository_disable_download"]
        command = [CHECKOUT / "tools" / "bazel", *startup, arguments[0], *offline, *arguments[1:]]
        return subprocess.run(
            command, cwd=self.workspace, env=environment, capture_output=True, text=True
        )


@pytest.fixture(scope="module")
def start_bazel(tmp_path_factory):
    started = []

    def start(workspace=CHECKOUT):
        started.append(Bazel(workspace, tmp_path_factory.mktemp("output_base")))
        return started[-1]

    yield start
    for bazel in started:
        bazel.run("clean", "--expunge", "--symlink_prefix=/")
