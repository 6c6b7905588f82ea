"""A project's sources as a user's workspace, with a Bazel server of its own and no cache."""

import os
import shutil
from pathlib import Path

from benchmarks.build.bazel_server import cpu_seconds, users_environment
from benchmarks.build.costs import Cost, run, timed

CHECKOUT = Path(os.environ["BUILD_WORKSPACE_DIRECTORY"])
ENVIRONMENT = users_environment()
WORKSPACE = """
load("@rules_pytorch//rules:repositories.bzl", "pytorch_repositories", "rules_pytorch_dependencies")
rules_pytorch_dependencies()
pytorch_repositories(stacks = {stacks})
"""


def fresh_copy(sources: Path, folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    return shutil.copytree(sources, folder)


class Workspace:
    def __init__(self, sources: Path, scratch: Path, options: list[str]) -> None:
        self.folder = fresh_copy(sources, scratch / "workspace")
        self.output_base = scratch / "output_base"
        self._bazel = [str(CHECKOUT / "tools/bazel"), f"--output_base={self.output_base}"]
        self._bazel += ["--ignore_all_rc_files"]
        stand_ins = CHECKOUT.glob("third_party/offline/*/WORKSPACE")
        folders = {each.parent.name: each.parent for each in stand_ins}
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

    def fetch(self, *arguments: str) -> None:
        """So that the next build starts a server, has nothing to download, and has no outputs."""
        self.bazel("build", "--nobuild", *arguments)
        self.bazel("clean")
        self.shut_down()

    def build(self, *arguments: str) -> Cost:
        before = cpu_seconds(self.output_base)
        cost = timed([*self._bazel, "build", *self._options, *arguments], self.folder, ENVIRONMENT)
        return cost + Cost(cpu=cpu_seconds(self.output_base) - before)

    def shut_down(self) -> None:
        run([*self._bazel, "shutdown"], self.folder, ENVIRONMENT)
