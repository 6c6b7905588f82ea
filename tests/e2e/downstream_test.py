"""The examples as a stranger uses them: without our .bazelrc, and under another name."""

import json
import os
import re
import subprocess
import zipfile

import pytest

from tests.e2e import rulesets, servers
from tests.e2e.downstream_workspace import NAME, TARGETS, Downstream, from_archive, from_git
from tests.e2e.second_bazel import ODD_NAME, major_version, pinned


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """Options for a cache, so that each kind of workspace compiles once."""
    folder = tmp_path_factory.mktemp("cache")
    if servers.NGINX:
        with servers.remote_cache(folder) as options:
            yield options
    else:
        yield [f"--disk_cache={folder}"]


@pytest.fixture(scope="class")
def downstream(request, tmp_path_factory, start_bazel, cache):
    made = Downstream(request.cls.kind, tmp_path_factory.mktemp("first"), start_bazel)
    made.borrow()
    made.bazel.options += cache
    yield made
    made.bazel.run("shutdown")


def assert_all_pass(printed):
    assert re.search(r"out of 5 tests: 5 tests pass", printed), printed


class EitherKind:
    def test_from_a_git_url(self, downstream, tmp_path):
        downstream.take_rules(from_git(downstream.kind, tmp_path))
        assert_all_pass(downstream.test(*TARGETS))

    def test_from_the_release_archive(self, downstream):
        downstream.take_rules(from_archive(downstream.kind))
        assert_all_pass(downstream.test(*TARGETS))

    def test_its_bundle_runs_and_takes_its_wheel(self, downstream, tmp_path):
        downstream.bazel.succeed("build", "//server:bundle", "//kernels:wheel")
        built = downstream.folder / "bazel-bin"
        subprocess.run(["tar", "-xf", built / "server/bundle.tar", "-C", tmp_path], check=True)
        assert subprocess.check_output([tmp_path / "norm"], cwd="/", env={}) == b"5\n"

        (wheel,) = built.glob("kernels/wheel.dist/square-1.0-cp311-cp311-linux_x86_64.whl")
        (site,) = tmp_path.glob("norm.runfiles/pytorch_packages/cpu/lib/*/site-packages")
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)
        (python,) = tmp_path.glob("norm.runfiles/*/server/norm*.python")
        source = "import kernels.square, torch; print(torch.ops.example.square(torch.tensor(3)))"
        assert subprocess.check_output([python, "-c", source], cwd="/", env={}) == b"tensor(9)\n"

    def test_the_doctor_reports_its_extension(self, downstream):
        examine = f"--@{NAME}//tools:examine=//kernels:square"
        report = downstream.bazel.succeed("run", examine, f"@{NAME}//tools:doctor", "--", "--check")
        assert "//kernels:square" in report and "kernels.square" in report

    def test_a_payload_for_another_platform_is_refused(self, downstream):
        message = downstream.bazel.fail("build", "--nobuild", "//more:only_for_cloud")
        assert "only_for_cloud has no payload for the target platform" in message

    def test_a_py_test_passes_on_a_fitting_python_and_explains_on_another(self, downstream):
        other = pinned("conda_prefix('python-3.12')") / "bin" / "python"
        downstream.test("//own_python:square_test")
        downstream.offer_pythons(other=str(other))
        options = ["--extra_toolchains=//own_python:other", "--test_output=errors"]
        message = downstream.bazel.fail("test", *options, "//own_python:square_test")
        assert f"wheel of @pytorch for Python 3.11, but {other} is Python 3.12" in message


@pytest.mark.skipif(major_version() >= 9, reason="Bazel 9 reads no WORKSPACE file")
class TestWorkspace(EitherKind):
    kind = "workspace"

    @pytest.mark.skipif(bool(rulesets.REAL), reason="other real releases are in use")
    @pytest.mark.skipif(not all(map(os.path.isdir, rulesets.DEBIAN.values())), reason="needs them")
    def test_with_debians_rules_cc_and_skylib(self, downstream):
        assert_all_pass(downstream.test(*rulesets.overriding(rulesets.DEBIAN), *TARGETS))


class TestBzlmod(EitherKind):
    kind = "bzlmod"

    @pytest.mark.skipif(not servers.NGINX, reason="needs nginx")
    def test_a_second_checkout_takes_every_action_from_the_remote_cache(
        self, downstream, cache, tmp_path, start_bazel
    ):
        downstream.take_rules(from_archive(downstream.kind))
        downstream.test(*TARGETS)
        second = Downstream(downstream.kind, tmp_path / ODD_NAME, start_bazel)
        # It fetches Python and the other wheels itself, which must give the same bytes.
        second.borrow("pytorch_tools", *second.bazel.wheel_repositories("numpy", "sympy", "torch"))
        assert_all_pass(second.test(*cache, f"--build_event_json_file={tmp_path}/events", *TARGETS))
        second.bazel.run("shutdown")
        events = map(json.loads, (tmp_path / "events").read_text().splitlines())
        (metrics,) = (event["buildMetrics"] for event in events if "buildMetrics" in event)
        runners = {runner["name"] for runner in metrics["actionSummary"]["runnerCount"]}
        assert runners == {"total", "internal", "remote cache hit"}
