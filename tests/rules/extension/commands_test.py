"""The exported commands, and what the build tools say when a command fails."""

import json
import os
import shutil
import sys
from pathlib import Path

import ninja
import pytest

from tests.rules.extension.support import Replay, python, run

EXPORT = os.path.abspath("rules/private/cc/export_commands.py")
NINJA = Path(ninja.__file__).parents[4] / "bin" / "ninja"


@pytest.fixture
def replay(tmp_path):
    return Replay("tests/rules/extension/plain_commands", tmp_path / "execroot" / "workspace")


def export(replay, *arguments):
    (replay.root.parents[1] / "external").symlink_to(replay.root / "external")
    description = shutil.copy(replay.description, replay.root / "bazel-out")
    environment = os.environ | {"BUILD_WORKSPACE_DIRECTORY": str(replay.root)}
    return run(sys.executable, EXPORT, description, *arguments, env=environment)


def test_compile_commands_lists_each_source_with_a_command_that_works(replay):
    assert export(replay).returncode == 0
    (entry,) = json.loads((replay.root / "compile_commands.json").read_text())
    assert entry["file"] == str(replay.root / "tests/rules/extension/probe.c")
    result = run(*entry["arguments"], cwd=entry["directory"])
    assert result.returncode == 0, result.stderr


def rename(replay, old, new):
    """Moves a source, and its object with it."""
    (replay.root / new).parent.mkdir(exist_ok=True)
    (replay.root / old).rename(replay.root / new)
    text = replay.description.read_text().replace(old, new)
    replay.description = replay.root / "renamed.json"
    replay.description.write_text(text.replace(f"/{Path(old).name}.o", f"/{Path(new).name}.o"))


@pytest.mark.parametrize("source", [".gen/größe.c", "bazel-x/it's a;b|c$#*.c"])
def test_ninja_rebuilds_a_module_only_after_a_header_changes(replay, tmp_path, source):
    folder = tmp_path / "ninja"
    rename(replay, "tests/rules/extension/probe.c", source)
    assert export(replay, "--ninja", folder).returncode == 0

    def build_and_import():
        result = run(NINJA, "-C", folder)
        assert result.returncode == 0, result.stdout
        modules = folder / "ninja-out/tests/rules/extension/package/ops"
        return python("import torch, plain_cpu; print(plain_cpu.answer)", cwd=modules)

    assert build_and_import() == "42"
    assert not list((replay.root / "bazel-out").rglob("*.c.o"))
    assert "no work to do" in run(NINJA, "-C", folder).stdout
    (replay.root / "tests/rules/extension/probe_answer.h").write_text("#define ANSWER 43\n")
    assert build_and_import() == "43"


def test_ninja_is_kept_out_of_a_folder_with_other_files(replay):
    assert "a folder of its own" in export(replay, "--ninja", "tests").stderr


def link_after_compiling(replay, edit):
    for step in replay.steps[:-1]:
        assert replay.run(step, edit).returncode == 0
    return replay.run(replay.steps[-1], edit)


def test_a_missing_system_library_names_its_package(replay):
    result = link_after_compiling(replay, lambda word: "-lnowhere" if word == "-s" else word)
    assert result.returncode
    assert "system library nowhere is not installed" in result.stderr
    assert "libnowhere-dev" in result.stderr


def test_a_missing_system_header_names_its_package(replay):
    (replay.root / "tests/rules/extension/probe_answer.h").write_text("#include <nowhere/api.h>\n")
    result = replay.run(replay.step("probe.c"), options=["--system-library=nowhere"])
    assert "libnowhere-dev" in result.stderr


def test_a_module_of_another_name_does_not_link(replay):
    result = link_after_compiling(replay, lambda word: word.replace("N_NAME=plain", "N_NAME=typo"))
    assert (
        "define the module typo_cpu, but the target builds package.ops.plain_cpu" in result.stderr
    )


def test_a_missing_compiler_is_named(replay):
    step = replay.step("probe.c")
    compiler = step["editor_command"][0]
    result = replay.run(step, lambda word: "/nowhere/cc" if word == compiler else word)
    assert "Cannot run the compiler /nowhere/cc" in result.stderr
