"""split_cuda_archs, against one run of nvcc. This needs no GPU."""

import os
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from tests.rules.extension.support import Replay, run

COMMANDS = "tests/rules/extension/cuda/split_commands"


@pytest.fixture(scope="module")
def replay(tmp_path_factory):
    return Replay(COMMANDS, tmp_path_factory.mktemp("split") / "root")


def built(suffix):
    """What Bazel made."""
    root = Path(os.environ["TEST_SRCDIR"], "split_commands")
    (path,) = root.glob(f"bazel-out/**/split.cu.{suffix}")
    return path


def stage(replay, name):
    return next(step for step in replay.steps if f"--stage={name}" in step["command"])


def machine_code(path):
    """The id of the source is part of a private kernel's name, so this goes by the code alone."""
    with open(path, "rb") as file:
        sections = ELFFile(file).iter_sections()
        return sorted(each.data() for each in sections if each.name.startswith(".text."))


def test_the_cubins_have_the_code_of_a_whole_run(replay, tmp_path):
    command = stage(replay, "fatbin")["command"]
    nvcc = command[command.index("--") + 1 : -1]
    result = run(*nvcc, tmp_path / "whole.o", "--keep", f"--keep-dir={tmp_path}", cwd=replay.root)
    assert result.returncode == 0, result.stderr
    codes = {number: machine_code(built(f"sm_{number}.cubin")) for number in (80, 90)}
    assert len(codes[80]) == 2
    assert codes[80] != codes[90]
    for number, code in codes.items():
        (whole,) = tmp_path.glob(f"*_{number}.cubin")
        assert code == machine_code(whole)


def test_the_hosts_code_is_the_same_whichever_architecture_is_the_newest():
    assert built("compute_80.stub").read_bytes() == built("compute_90.stub").read_bytes()


def test_the_stages_give_the_same_bytes_in_another_folder(replay):
    for step in replay.steps:
        (replay.root / step["outputs"][0]).parent.mkdir(parents=True, exist_ok=True)
        result = replay.run(step)
        assert result.returncode == 0, result.stderr
    for name, suffix in {"host": "o", "fatbin": "fatbin.o"}.items():
        again = replay.root / stage(replay, name)["outputs"][0]
        assert again.read_bytes() == built(suffix).read_bytes()


def test_code_that_asks_which_architectures_are_built_is_refused(tmp_path):
    replay = Replay(COMMANDS, tmp_path / "root")
    header = "tests/rules/extension/cuda/split.cuh"
    with (replay.root / header).open("a") as file:
        file.write("constexpr int kBuilt[] = {__CUDA_ARCH_LIST__};\n")
    (tmp_path / "headers").write_text(header)
    options = [f"--{name}={tmp_path / name}" for name in ("headers", "unused")]
    result = replay.run(stage(replay, "front"), options=options)
    assert result.returncode
    assert f"{header} uses __CUDA_ARCH_LIST__" in result.stderr


def test_a_unity_group_is_split_as_one_source():
    (archive,) = Path("tests/rules/extension/cuda").glob("libgrouped.*")
    assert run("ar", "t", archive).stdout.split() == ["group.cu.o", "group.cu.fatbin.o"]
    symbols = run("nm", "--demangle", "--defined-only", archive).stdout
    assert " T launch\n" in symbols
    assert " T fill" in symbols
