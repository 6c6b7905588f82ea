"""Runs a second Bazel, which has no outside host to try."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import torch
from packaging.utils import canonicalize_name

from benchmarks.build import bazel_server
from tests.support.checkout import CHECKOUT, files

SITE = Path(torch.__file__).parents[1]
OFFLINE = ["--noenable_bzlmod", "--experimental_repository_disable_download"]


def make_locale():
    """Bazel 7 takes non-ASCII paths only with this locale. Returns the variables that find it."""
    folder = Path(os.environ["TEST_TMPDIR"], "locales")
    folder.mkdir(exist_ok=True)
    command = ["localedef", "-i", "en_US", "-f", "ISO-8859-1", folder / "en_US.ISO-8859-1"]
    is_made = shutil.which("localedef") and not subprocess.run(command).returncode
    return {"LOCPATH": f"{folder}:/usr/lib/locale"} if is_made else {}


LOCALE = make_locale()
# For the names of workspaces and other folders.
ODD_NAME = "Zoë's own" if LOCALE else "Zoe's own"


def users_environment():
    no_index = {"RULES_PYTORCH_TORCH_INDEX": "file:///no/index"}
    return bazel_server.users_environment() | LOCALE | no_index


def pinned(call):
    """Returns the folder of a call of tools/pinned_programs.py."""
    code = f"import pinned_programs; print(pinned_programs.{call})"
    folders = ["tools", "rules/private/common", "rules/private/pypi"]
    path = {"PYTHONPATH": ":".join(str(CHECKOUT / folder) for folder in folders)}
    printed = subprocess.check_output(["python3", "-Bc", code], env=users_environment() | path)
    return Path(os.fsdecode(printed).strip())


def copy_checkout(folder):
    """Copies the files that git would commit."""
    for file in files():
        copy = folder / file.relative_to(CHECKOUT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    return folder


def commit_checkout(folder):
    """Commits the checkout as it is now to a repository in `folder`. Returns the commit."""
    copy_checkout(folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test", "--no-gpg-sign", "-n"]):
        subprocess.run([*git, *command], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


def major_version():
    command = [CHECKOUT / "tools" / "bazel", "--version"]
    printed = subprocess.check_output(command, env=users_environment(), text=True)
    return int(printed.split()[1].partition(".")[0])


class Bazel:
    """It has an output base of its own. `options` go to every command."""

    checkout = CHECKOUT
    # The repositories that the first Bazel has fetched.
    fetched = next(p for p in Path(torch.__file__).resolve().parents if p.name == "external")
    # What their names start with, under Bzlmod.
    own_prefix = Path(sys.executable).resolve().relative_to(fetched).parts[0]
    own_prefix = own_prefix.removesuffix("pytorch_python")

    def __init__(self, workspace, output_base, options=OFFLINE):
        self.startup = []
        self.workspace = workspace
        self.output_base = output_base
        self.options = options

    def borrow(self, *patterns, prefix=""):
        """Options that use the first Bazel's repositories, rather than fetch them again.

        Each pattern is a name, or one of wheel_repositories(). `prefix` is for Bzlmod.
        """
        names = {
            prefix + path.name.removeprefix(self.own_prefix): path
            for each in patterns
            if isinstance(each, str)
            for path in self.fetched.glob(self.own_prefix + each)
        }
        for path in (each for each in patterns if isinstance(each, Path)):
            (info,) = path.glob("site-packages/*.dist-info")
            name, version = info.stem.split("-")
            wheel = f"{canonicalize_name(name)}-{version.replace('+', '_')}"
            of_wheels = "wheels".join(prefix.rsplit("pytorch", 1))
            names[of_wheels + wheel if prefix else path.name] = path
        return [f"--override_repository={name}={path}" for name, path in names.items()]

    def wheel_repositories(self, *distributions):
        """The folders of those that this test runs with: others may be out of date."""
        records = [p for name in distributions or "*" for p in SITE.glob(f"{name}-*-info/METADATA")]
        return [file.resolve().parents[2] for file in records]

    def start(self, *arguments, env=None):
        startup = [f"--output_base={self.output_base}", "--ignore_all_rc_files"]
        # The server lives too briefly for Java's optimising compiler to pay.
        startup += ["--host_jvm_args=-XX:TieredStopAtLevel=1", "--max_idle_secs=300"]
        command = [CHECKOUT / "tools" / "bazel", *startup, *self.startup, arguments[0]]
        return subprocess.Popen(
            [*command, *self.options * (arguments[0] != "shutdown"), *arguments[1:]],
            cwd=self.workspace,
            env=users_environment() | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )

    def run(self, *arguments, env=None):
        process = self.start(*arguments, env=env)
        output = process.communicate()
        return subprocess.CompletedProcess(process.args, process.returncode, *output)

    def remove(self):
        """As `clean --expunge`, which would start a server if there is none."""
        self.run("shutdown")
        subprocess.run(["chmod", "-Rf", "u+w", self.output_base])
        shutil.rmtree(self.output_base, ignore_errors=True)

    def succeed(self, *arguments, env=None):
        """Returns all that it printed."""
        result = self.run(*arguments, env=env)
        assert result.returncode == 0, result.stderr + result.stdout
        return result.stderr + result.stdout

    def fail(self, *arguments, env=None):
        result = self.run(*arguments, env=env)
        assert result.returncode != 0, result.stderr + result.stdout
        return result.stderr + result.stdout
