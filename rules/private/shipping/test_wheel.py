"""Runs a torch_wheel_test. The arguments are its description, then those for pytest."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

# Each module is imported in a process of its own, so that none relies on another's imports. Those
# processes share one import of torch, which takes seconds.
IMPORT_EACH = """
import importlib, importlib.util, os, sys, traceback, warnings
warnings.filterwarnings("ignore", "Failed to initialize NumPy|.*use of fork")
if importlib.util.find_spec("torch"):
    import torch
for module in sys.argv[2:]:
    if not (child := os.fork()):
        try:
            importlib.import_module(module)
        except BaseException:
            print(f"Importing {module}:", traceback.format_exc(), sep="\\n", file=sys.stderr)
            os._exit(1)
        os._exit(0)
    if os.waitpid(child, 0)[1]:
        with open(sys.argv[1], "a") as failed:
            print(module, file=failed)
"""


class Environment:
    """A new virtual environment. Distributions are linked in from `folders`, as if installed."""

    def __init__(self, folder: Path, folders: list[str]) -> None:
        venv.create(folder, symlinks=True)
        self._folder, self._folders = folder, folders
        self._site = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
        self._met: set[tuple[str, str]] = set()

    def python(self, *arguments: str | Path, cwd: Path | None = None) -> int:
        own = ("PYTHONPATH", "PYTHONUSERBASE", "RULES_PYTORCH_LAUNCH")
        variables = {name: value for name, value in os.environ.items() if not name.startswith(own)}
        inherited = [each for each in os.get_exec_path() if "/pytorch_packages/" not in each]
        variables["PATH"] = os.pathsep.join([str(self._folder / "bin"), *inherited])
        variables["RULES_PYTORCH_SCRIPT_PYTHON"] = python = str(self._folder / "bin" / "python")
        command = [python, *arguments]
        return subprocess.run(command, env=variables, cwd=cwd or self._folder).returncode

    def install(self, wheel: Path, pip: Path) -> importlib.metadata.Distribution:
        options = ["--no-index", "--no-deps", "--no-cache-dir", "--no-compile", "--quiet"]
        if self.python(pip / "pip", "--isolated", "install", *options, wheel):
            sys.exit(f"pip could not install {wheel.name}.")
        name = parse_wheel_filename(wheel.name)[0]
        self._met.add((name, ""))
        return next(iter(importlib.metadata.distributions(name=name, path=[str(self._site)])))

    def require(self, lines: Iterable[str], extra: str = "", is_optional: bool = False) -> None:
        for wanted in map(Requirement, lines):
            if wanted.marker and not wanted.marker.evaluate({"extra": extra}):
                continue
            path = [str(self._site), *self._folders]
            found = next(iter(importlib.metadata.distributions(name=wanted.name, path=path)), None)
            if not found and is_optional:
                continue
            if not found:
                sys.exit(
                    f"The wheel requires {wanted}, which this test does not have. Add"
                    f' "@pytorch//pkg:{canonicalize_name(wanted.name)}" to its `deps`.'
                )
            if not is_optional and not wanted.specifier.contains(found.version, prereleases=True):
                sys.exit(f"The wheel requires {wanted}, but the build has {found.version}.")
            for each in ["", *wanted.extras]:
                if (key := (canonicalize_name(wanted.name), each)) not in self._met:
                    self._met.add(key)
                    self._link(found)
                    # A lock may leave some of these out on purpose.
                    self.require(found.requires or [], each, is_optional=True)

    def _link(self, distribution: importlib.metadata.Distribution) -> None:
        root = Path(str(distribution.locate_file("")))
        # pip.parse gives each distribution a folder of its own, and keeps no RECORD.
        recorded = list(map(Path, distribution.files or []))
        for file in recorded or [path.relative_to(root) for path in root.rglob("*")]:
            link = Path(os.path.normpath(self._site / file))
            if link.is_relative_to(self._folder) and (root / file).is_file() and not link.exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(root / file)
                if link.suffix == ".py":
                    _link_bytecode(root / file, link)

    def failing_imports(self, modules: Sequence[str]) -> list[str]:
        failed = self._folder / "failed.txt"
        failed.write_text("")
        if modules and self.python("-c", IMPORT_EACH, failed, *modules):
            sys.exit("torch does not import with only what the wheel requires.")
        return failed.read_text().split()


def _link_bytecode(source: Path, link: Path) -> None:
    """RECORD does not list it, and torch imports three times slower without."""
    name = f"__pycache__/{source.stem}.{sys.implementation.cache_tag}.pyc"
    if (source.parent / name).exists() and not (link.parent / name).exists():
        (link.parent / "__pycache__").mkdir(exist_ok=True)
        (link.parent / name).symlink_to(source.parent / name)


def modules_of(wheel: importlib.metadata.Distribution) -> list[str]:
    """Not programs, nor shared libraries that are no module."""
    names = set()
    for file in wheel.files or []:
        stem, _, suffix = file.name.partition(".")
        parts = [*file.parts[:-1], stem]
        is_native = suffix.endswith("so") and f"PyInit_{stem}\0".encode() in file.read_binary()
        if (
            (suffix == "py" or is_native)
            and all(map(str.isidentifier, parts))
            and stem != "__main__"
        ):
            names.add(".".join(parts).removesuffix(".__init__"))
    return sorted(names)


def run_tests(environment: Environment, folder: Path, root: Path, test: dict[str, Any]) -> int:
    """In a folder that has the tests and their data, and none of the wheel's sources."""
    # pytest names a test's module by its path, and the wheel may have a package of that name.
    apart = folder / test["workspace"] / "_wheel_tests"
    for parent, places in [(apart, test["srcs"] + test["data"]), (folder, test["data"])]:
        for place in places:
            (parent / place).parent.mkdir(parents=True, exist_ok=True)
            copy = shutil.copytree if (root / place).is_dir() else shutil.copy
            copy(root / place, parent / place)
    environment.require(["pytest"])
    support = ("conftest.py", "__init__.py")
    files = [apart / each for each in test["srcs"] if Path(each).name not in support]
    if not files:
        sys.exit("srcs has no test file.")
    runner = root / test["run_pytest"]
    return environment.python(runner, *files, *sys.argv[2:], cwd=folder / test["workspace"])


def main(scratch: Path) -> int:
    test, root = json.loads(Path(sys.argv[1]).read_text()), Path(os.environ["RUNFILES_DIR"])
    folders = [str(root / each) for each in test["imports"]] + sys.path
    environment = Environment(scratch / "environment", folders)
    wheel = environment.install(root / test["wheel"], root / test["pip"])
    environment.require(wheel.requires or [])
    modules = modules_of(wheel)
    failed = environment.failing_imports(modules)

    # A module inside a package may need an extra.
    extras = wheel.metadata.get_all("Provides-Extra", [])
    for extra in extras:
        environment.require(wheel.requires or [], extra, is_optional=True)
    if extras and failed and all("." in module for module in failed):
        print("Importing these again, with the wheel's extras.", flush=True)
        failed = environment.failing_imports(failed)
    if failed:
        sys.exit(
            f"With only what the wheel requires, these do not import: {', '.join(failed)}.\n"
            "If a distribution is missing, add it to the wheel's `requires`. If a module of your"
            " own is missing, add its file to the `srcs` of a library in the wheel's `deps`."
        )
    print(f"Modules that import: {len(modules)}", flush=True)
    return run_tests(environment, scratch / "tests", root, test) if test["srcs"] else 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=os.environ.get("TEST_TMPDIR")) as temporary:
        sys.exit(main(Path(temporary)))
