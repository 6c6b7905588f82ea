"""A project's sources as a user's workspace, with a Bazel server of its own and no cache."""

import os
import shutil
from pathlib import Path

from benchmarks.build.costs import Cost, run, timed

CHECKOUT = Path(os.environ["BUILD_WORKSPACE_DIRECTORY"])
# Without the benchmark's own packages, or its runfiles.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("PYTHON", "RUNFILES_", "RULES_PYTORCH_LAUNCH_"))
}
STAND_INS = ["bazel_skylib", "rules_cc", "rules_license", "rules_python"]
WORKSPACE = """
load("@rules_pytorch//rules:repositories.bzl", "pytorch_repositories", "rules_pytorch_dependencies")
rules_pytorch_dependencies()
pytorch_repositories(stacks = {stacks})
"""


class Workspace:
    def __init__(self, sources: Path, scratch: Path, options: list[str]) -> None:
        self.folder = shutil.copytree(sources, scratch / "workspace")
        self.output_base = scratch / "output_base"
        self._bazel = [str(CHECKOUT / "tools/bazel"), f"--output_base={self.output_base}"]
        self._bazel += ["--ignore_all_rc_files"]
        folders = {name: CHECKOUT / "third_party/offline" / name for name in STAND_INS}
        folders["rules_pytorch"] = CHECKOUT
        self._options = [f"--override_repository={name}={path}" for name, path in folders.items()]
        self._options += ["--noenable_bzlmod", "--experimental_repository_disable_download"]
        self._options += options
        self.declare_stacks({})

    def declare_stacks(self, stacks: dict[str, dict[str, object]]) -> None:
        self.write("WORKSPACE", WORKSPACE.format(stacks=stacks))

    def write(self, name: str, text: str) -> None:
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)

    def bazel(self, command: str, *arguments: str) -> str:
        return run([*self._bazel, command, *self._options, *arguments], self.folder, ENVIRONMENT)

    def fetch(self, target: str) -> None:
        """So that the next build starts a server, and has nothing to download."""
        self.bazel("build", "--nobuild", target)
        self.shut_down()

    def build(self, target: str) -> Cost:
        before = self._server_seconds()
        cost = timed([*self._bazel, "build", *self._options, target], self.folder, ENVIRONMENT)
        return cost + Cost(cpu=self._server_seconds() - before)

    def shut_down(self) -> None:
        run([*self._bazel, "shutdown"], self.folder, ENVIRONMENT)

    def _server_seconds(self) -> float:
        """The CPU time of Bazel's server and of every action that it has run."""
        pid = self.output_base / "server/server.pid.txt"
        if not pid.exists():
            return 0
        fields = Path("/proc", pid.read_text(), "stat").read_text().rpartition(")")[2].split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
