"""A user's workspace: the packages of both examples, and those of tests/e2e/downstream."""

import base64
import hashlib
import os
import re
import shutil
import sys
from pathlib import Path

from tests.e2e import rulesets
from tests.e2e.second_bazel import CHECKOUT, commit_checkout

# The rules must not care what a workspace calls them.
NAME = "my_rules"
ROOT_FILES = {"workspace": "WORKSPACE", "bzlmod": "MODULE.bazel"}
TARGETS = ["//:all", "//kernels:all", "//more:all", "//server:all"]
ARCHIVE = Path(os.environ["RELEASE"]).resolve()
TOP_FOLDER = ARCHIVE.name.removesuffix(".tar.gz")


def from_archive(kind):
    sha256 = hashlib.sha256(ARCHIVE.read_bytes()).digest()
    source = f'urls = ["{ARCHIVE.as_uri()}"], strip_prefix = "{TOP_FOLDER}"'
    if kind == "bzlmod":
        integrity = "sha256-" + base64.b64encode(sha256).decode()
        return (
            f'archive_override(module_name = "rules_pytorch", {source}, integrity = "{integrity}")'
        )
    return (
        'load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")\n'
        f'http_archive(name = "{NAME}", {source}, sha256 = "{sha256.hex()}")'
    )


def from_git(kind, folder):
    source = f'remote = "{folder.as_uri()}", commit = "{commit_checkout(folder)}"'
    if kind == "bzlmod":
        return f'git_override(module_name = "rules_pytorch", {source})'
    return (
        'load("@bazel_tools//tools/build_defs/repo:git.bzl", "git_repository")\n'
        f'git_repository(name = "{NAME}", {source})'
    )


class Downstream:
    """`kind` is "workspace" or "bzlmod"."""

    def __init__(self, kind, folder, start_bazel, output_base=None):
        self.kind, self.folder = kind, folder / "workspace"
        ignored = shutil.ignore_patterns("bazel-*", ".bazelrc", *ROOT_FILES.values())
        for source in ("examples/workspace", "examples/bzlmod", "tests/e2e/downstream"):
            shutil.copytree(CHECKOUT / source, self.folder, ignore=ignored, dirs_exist_ok=True)
        for build in self.folder.rglob("BUILD.bazel"):
            build.write_text(build.read_text().replace("@rules_pytorch//", f"@{NAME}//"))
        self.take_rules(from_archive(kind))
        options = (rulesets.for_bzlmod if kind == "bzlmod" else rulesets.for_workspace)(folder)
        options += ["--experimental_repository_disable_download", f"--distdir={ARCHIVE.parent}"]
        # In place of the toolchain that rules_python would download.
        self.offer_pythons()
        options += [*rulesets.REAL_OPTIONS, "--extra_toolchains=//own_python:fitting"]
        if kind == "bzlmod" and rulesets.REAL:
            options.append("--@rules_python//python/config_settings:exec_tools_toolchain=disabled")
        # Only to save time.
        options += ["--per_file_copt=.*@-O0", "--nobuild_runfile_links"]
        self.bazel = start_bazel(self.folder, options, output_base)

    def take_rules(self, source, more=""):
        """Writes the example's root file, with `source` in place of its local path."""
        name = ROOT_FILES[self.kind]
        text = (CHECKOUT / "examples" / self.kind / name).read_text()
        text = re.sub(r"^local_\w+\(.*?\)", lambda _: source, text, flags=re.DOTALL | re.MULTILINE)
        text = text.replace("@rules_pytorch//", f"@{NAME}//")
        if self.kind == "bzlmod":
            text = text.replace(
                '(name = "rules_pytorch"', f'(name = "rules_pytorch", repo_name = "{NAME}"'
            )
            # With the first Bazel's pins, the wheels are in the repositories that it can lend.
            shutil.copy(CHECKOUT / "third_party/locks/cpu.txt", self.folder / "lent.txt")
            text = text.replace("//:cpu.txt", "//:lent.txt")
            text += 'bazel_dep(name = "platforms", version = "1.0.0")\n'
        else:
            text = rulesets.REAL_SET_UP + text
        (self.folder / name).write_text(text + more)

    def offer_pythons(self, **paths):
        """Declares a toolchain //own_python:NAME for each."""
        paths["fitting"] = str(Path(sys.executable).resolve())
        (self.folder / "own_python" / "pythons.bzl").write_text(f"PYTHONS = {paths}")

    def borrow(self, *names):
        """Spares it the fetch of these repositories, or of all that are large."""
        names = names or ["pytorch_python", "pytorch_tools", *self.bazel.wheel_repositories()]
        prefix = rulesets.EXTENSION_PREFIX * (self.kind == "bzlmod")
        self.bazel.options += self.bazel.borrow(*names, prefix=prefix)

    def test(self, *arguments):
        return self.bazel.succeed("test", "--test_output=errors", *arguments)
