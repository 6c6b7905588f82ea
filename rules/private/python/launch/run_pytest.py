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


class Skips:
    """Finds out whether every test is skipped."""

    def __init__(self, stop_when_known: bool = False) -> None:
        self._stop_when_known = stop_when_known
        self.reasons: set[str] = set()
        self.has_run_one = False

    def pytest_collectreport(self, report: pytest.CollectReport | pytest.TestReport) -> None:
        if report.skipped and isinstance(report.longrepr, tuple):
            self.reasons.add(report.longrepr[2].removeprefix("Skipped: "))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.pytest_collectreport(report)
        if hasattr(report, "wasxfail") or (report.when == "call" and not report.skipped):
            self.has_run_one = True
        if self.has_run_one and self._stop_when_known and report.when == "teardown":
            pytest.exit("Another shard has a test that is not skipped.", 0)


def main() -> int:
    options = ["-p", "no:cacheprovider", "-ra", "--import-mode=importlib", "--rootdir=."]
    if scratch := os.environ.get("TEST_TMPDIR"):
        options.append(f"--basetemp={scratch}/pytest")
    if "asan" in os.environ.get("LD_PRELOAD", ""):
        # Its report ends the process, and would be lost with the output that pytest captures.
        options.append("--capture=sys")
    if only := os.environ.get("TESTBRIDGE_TEST_ONLY"):
        options += ["-k", only]
    report = [f"--junitxml={path}" for path in [os.environ.get("XML_OUTPUT_FILE")] if path]
    shard = [Shard()] if "TEST_SHARD_STATUS_FILE" in os.environ else []
    # As for a py_test, whose main file's folder comes first.
    sys.path[0] = os.path.dirname(sys.argv[1])
    skips = Skips()
    status = pytest.main([*options, *report, *sys.argv[1:]], plugins=[skips, *shard])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        return int(status)
    if shard and skips.reasons and not skips.has_run_one:
        # The target counts as a whole, and no shard sees the results of the others.
        skips = Skips(stop_when_known=True)
        status = pytest.main([*options, *sys.argv[1:]], plugins=[skips])
    if skips.reasons and not skips.has_run_one:
        reasons = "; ".join(sorted(skips.reasons))
        sys.exit(
            f"Every test was skipped, so this target checked nothing: {reasons}.\n"
            "To have Bazel show it as skipped, give it `target_compatible_with` or `requires_gpu`."
        )
    return int(status)


if __name__ == "__main__":
    sys.exit(main())
