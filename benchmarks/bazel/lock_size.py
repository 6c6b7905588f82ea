"""What a lock of 30 wheels and one of 300 cost Bazel, with our rules and with pip.parse."""

import random
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import pytest

from benchmarks.build.bazel_server import cpu_seconds
from tests.e2e import rulesets
from tests.e2e.second_bazel import CHECKOUT, Bazel
from tests.e2e.tiny_wheels import write_wheel
from tests.e2e.tiny_workspace import TinyWorkspace

SIZES = [30, 300]
PYTHON = str(Path(sys.executable).resolve())
# In place of the toolchains that rules_python would download.
TOOLCHAIN = [
    "--extra_toolchains=//own_python:fitting",
    "--@rules_python//python/config_settings:exec_tools_toolchain=disabled",
]
PIP_PARSE = """
bazel_dep(name = "rules_python", version = "1.7.0")
pip = use_extension("@rules_python//python/extensions:pip.bzl", "pip")
pip.parse(hub_name = "own", python_version = "3.11", python_interpreter = "{python}",
          requirements_lock = "//:plain.txt", extra_pip_args = ["--no-index", "-f", "{wheels}"])
use_repo(pip, "own")
"""
LIBRARY = 'py_library(name = "main", deps = {})'


def write_wheels(folder: Path, count: int) -> dict[str, str]:
    """Each has 10 modules, and requires up to 3 earlier wheels. Names say nothing of that order."""
    chance = random.Random(0)
    pins: dict[str, str] = {}
    for _ in range(count):
        name = f"w{chance.getrandbits(32):08x}"
        files = {f"{name}/{module}.py": "" for module in ["__init__", *"abcdefghi"]}
        requires = chance.sample(list(pins), min(len(pins), chance.randrange(4)))
        pins[name] = write_wheel(folder, name, "1.0", files, requires=requires)
    return pins


def use_ours(workspace: TinyWorkspace, pins: dict[str, str]) -> list[str]:
    library = LIBRARY.format([f"@pytorch//pkg:{name}" for name in pins])
    return list(workspace.write(build=library, **pins))


def use_pip_parse(workspace: TinyWorkspace, pins: dict[str, str]) -> list[str]:
    module = PIP_PARSE.format(python=PYTHON, wheels=workspace.wheels.as_uri())
    (workspace.folder / "MODULE.bazel").write_text(module)
    (workspace.folder / "plain.txt").write_text("\n".join(pins.values()))
    load = 'load("@rules_python//python:defs.bzl", "py_library")\n'
    library = LIBRARY.format([f"@own//{name}" for name in pins])
    (workspace.folder / "BUILD.bazel").write_text(load + library)
    ours = workspace.bazel.borrow("pytorch_tools", prefix=workspace.prefix)
    workspace.bazel.options = [each for each in workspace.bazel.options if each not in ours]
    return []


def timed_build(workspace: TinyWorkspace, options: list[str]) -> tuple[float, float]:
    """Returns the seconds that passed, and those of the CPU."""
    start, used = time.monotonic(), cpu_seconds(workspace.bazel.output_base)
    workspace.bazel.succeed("build", *options, *TOOLCHAIN, "//:main")
    return time.monotonic() - start, cpu_seconds(workspace.bazel.output_base) - used


@pytest.mark.skipif("rules_python" not in rulesets.REAL, reason="needs the real rules_python")
def test_lock_size(
    tmp_path_factory: pytest.TempPathFactory,
    start_bazel: Callable[..., Bazel],
    capsys: pytest.CaptureFixture[str],
) -> None:
    workspaces = {
        use: TinyWorkspace(tmp_path_factory.mktemp("workspace"), start_bazel, bzlmod=True)
        for use in (use_ours, use_pip_parse)
    }
    for folder in [each.folder / "own_python" for each in workspaces.values()]:
        shutil.copytree(CHECKOUT / "tests/e2e/downstream/own_python", folder)
        (folder / "pythons.bzl").write_text(f"PYTHONS = dict(fitting = {PYTHON!r})")
    for size in SIZES:
        times: dict[str, dict[object, list[tuple[float, float]]]] = {}
        options = {use: use(w, write_wheels(w.wheels, size)) for use, w in workspaces.items()}
        # They take turns, so that a busy machine slows both.
        for kind in ["first fetch"] + ["cold analysis"] * 5 + ["null build"] * 40:
            for use, workspace in workspaces.items():
                if kind != "null build":
                    workspace.bazel.succeed("shutdown")
                own = times.setdefault(kind, {}).setdefault(use, [])
                own.append(timed_build(workspace, options[use]))
        for kind, of_each in times.items():
            ours, theirs = (
                [*map(statistics.median, zip(*runs, strict=True))] for runs in of_each.values()
            )
            with capsys.disabled():
                print(
                    f"{size} wheels, {kind}: {ours[0]:.2f} s ({ours[1]:.2f} of CPU),"
                    f" pip.parse {theirs[0]:.2f} s ({theirs[1]:.2f}):"
                    f" ratio {ours[0] / theirs[0]:.2f} ({ours[1] / theirs[1]:.2f})"
                )
