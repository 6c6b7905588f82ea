"""Times torch-scatter's build in a checkout that fills a remote cache, and in a second one."""

import os
import time
from collections.abc import Callable
from pathlib import Path

import pytest

from tests.e2e import servers
from tests.e2e.second_bazel import Bazel, copy_checkout


def server_seconds(bazel: Bazel) -> float:
    """The CPU time of Bazel's server, and of every action that it has run."""
    pid = (bazel.output_base / "server" / "server.pid.txt").read_text()
    fields = Path("/proc", pid, "stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def measure(bazel: Bazel, cache: list[str]) -> tuple[str, list[float]]:
    """Returns the wall and CPU seconds of all but fetching, and of the actions alone."""
    borrowed = bazel.borrow("pytorch_python", "pytorch_tools", *bazel.wheel_repositories())
    command = ["build", *borrowed, *cache, "@torch_scatter"]
    bazel.succeed(*command, "--nobuild")
    bazel.succeed("shutdown")
    start = time.monotonic()
    bazel.succeed(*command, "--nobuild")
    analysed, analysis_cpu = time.monotonic(), server_seconds(bazel)
    printed = bazel.succeed(*command)
    end, cpu = time.monotonic(), server_seconds(bazel)
    bazel.succeed("shutdown")
    return printed, [end - start, cpu, end - analysed, cpu - analysis_cpu]


@pytest.mark.skipif(not servers.NGINX, reason="needs nginx")
def test_the_second_checkout_runs_no_action(
    tmp_path: Path, start_bazel: Callable[..., Bazel], capsys: pytest.CaptureFixture[str]
) -> None:
    first, second = (start_bazel(copy_checkout(tmp_path / name)) for name in ("first", "second"))
    with servers.remote_cache(tmp_path) as cache:
        (cold_log, cold), (cached_log, cached) = measure(first, cache), measure(second, cache)
    assert "sandbox." in cold_log
    assert "remote cache hit" in cached_log and "sandbox." not in cached_log
    names = [f"{part}, {clock} s" for part in ("all", "actions") for clock in ("wall", "CPU")]
    with capsys.disabled():
        print(f"\n{'':<16}    cold  cached   ratio")
        for name, before, after in zip(names, cold, cached, strict=True):
            print(f"{name:<16}{before:8.1f}{after:8.1f}{after / before:8.3f}")
