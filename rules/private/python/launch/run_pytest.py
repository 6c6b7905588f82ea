"""Runs pytest as a Bazel test. The arguments are the test files, then those of --test_arg."""

import os
import sys
from pathlib import Path

import pytest


class Shard:
    """Keeps this process's part of the tests, for `shard_count`."""

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        Path(os.environ["TEST_SHARD_STATUS_FILE"]).touch()
        index, count = int(os.environ["TEST_SHARD_INDEX"]), int(os.environ["TEST_TOTAL_SHARDS"])
        items[:] = items[index::count]


def main() -> int:
    options = ["-p", "no:cacheprovider", "-ra", "--import-mode=importlib", "--rootdir=."]
    if report := os.environ.get("XML_OUTPUT_FILE"):
        options.append(f"--junitxml={report}")
    if scratch := os.environ.get("TEST_TMPDIR"):
        options.append(f"--basetemp={scratch}/pytest")
    if only := os.environ.get("TESTBRIDGE_TEST_ONLY"):
        options += ["-k", only]
    plugins = [Shard()] if "TEST_SHARD_STATUS_FILE" in os.environ else []
    # As for a py_test, whose main file's folder comes first.
    sys.path[0] = os.path.dirname(sys.argv[1])
    return int(pytest.main([*options, *sys.argv[1:]], plugins=list(plugins)))


if __name__ == "__main__":
    sys.exit(main())
