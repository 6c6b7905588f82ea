"""Every action declares all that it uses: a worker sees nothing else but the system."""

from tests.e2e import servers
from tests.e2e.downstream_workspace import TARGETS, Downstream


def test_builds_and_tests_run_on_a_remote_worker(tmp_path, start_bazel):
    downstream = Downstream("bzlmod", tmp_path, start_bazel)
    downstream.borrow()
    with servers.remote_executor(tmp_path / "executor") as options:
        printed = downstream.test(*options, *TARGETS)
        bundled = downstream.bazel.succeed(
            "build", *options, "--remote_download_minimal", "//server:bundle"
        )
    assert "Executed 5 out of 5 tests: 5 tests pass" in printed
    assert "1 remote" in bundled
