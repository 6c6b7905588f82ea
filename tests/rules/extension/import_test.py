import os
import re
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
import torch
import torch_variants

from tests.rules.extension import bindings
from tests.rules.extension.support import file_of, needed_libraries, python, run, section_names

TWICE = "print(int(torch.ops.test_operators.twice(torch.tensor(4))))"
RELEASE = torch.__version__.partition("+")[0]


def test_c_and_cxx_sources_with_one_stem_keep_their_languages():
    assert bindings.from_c() == 4


def test_a_shared_library_in_deps_is_found():
    assert bindings.from_shared_library() == 5


def test_a_define_reaches_the_compiler_unchanged():
    assert bindings.text == "a, 'b' $HOME `c`"


def test_the_standard_follows_torch():
    assert bindings.standard == (202002 if torch.__version__ >= "2.12" else 201703)


def test_kernels_are_optimised_by_default():
    assert bindings.optimised


@pytest.mark.parametrize(
    "imports", ["torch, tests.rules.extension.operators", "tests.rules.extension.operators, torch"]
)
def test_imports_before_or_after_torch_with_no_compiler_and_no_home(imports):
    environment = os.environ | {"HOME": "/proc/none", "PATH": ""}
    assert python(f"import {imports}; {TWICE}", env=environment, cwd="/") == "8"


def test_load_library_takes_an_operator_library_and_one_openmp_runs_it_in_parallel():
    torch.ops.load_library(file_of("tests.rules.extension.operators"))
    assert torch.ops.test_operators.threads_used(3) == 3
    lines = Path("/proc/self/maps").read_text().splitlines()
    assert len({line.split()[-1] for line in lines if re.search(r"/lib[gi]?omp", line)}) == 1


def test_only_the_libraries_in_use_are_linked():
    needed = needed_libraries(file_of("tests.rules.extension.operators"))
    of_torch = {name for name in needed if name.startswith(("libtorch", "libc10"))}
    assert of_torch == {"libtorch.so", "libtorch_cpu.so", "libc10.so"}


def test_a_program_runs_from_any_folder_with_an_empty_environment():
    result = run(Path("tests/rules/extension/program").absolute(), cwd="/", env={})
    assert result.stdout == "found\n", result.stderr


def test_the_limited_api_and_the_stable_abi():
    from tests.rules.extension import stable

    assert stable.__file__.endswith("/stable.abi3.so")
    assert torch.ops.test_stable.count(torch.ones(2, 3)) == 6


def test_the_suffix_and_the_symbols_are_options():
    plain = torch_variants.import_best("package.ops.plain_{variant}")
    assert (plain.variant, plain.answer) == ("cpu", 42)
    assert plain.__file__.endswith("/package/ops/plain_cpu.so")
    assert ".symtab" not in section_names(plain.__file__)
    assert bindings.__file__.endswith("/bindings" + sysconfig.get_config_var("EXT_SUFFIX"))
    assert ".symtab" in section_names(bindings.__file__)


def test_a_variant_that_was_not_built_lists_what_was_tried():
    with pytest.raises(ModuleNotFoundError, match=r"tried package\.none_acme, .*package\.none_cpu"):
        torch_variants.import_best("package.none_{variant}", prefer=["acme"])


@pytest.mark.parametrize(
    ("cuda", "hip", "gpus", "expected"),
    [
        (None, None, 0, ["cpu"]),
        ("13.0", None, 0, ["cpu", "cuda"]),
        ("13.0", None, 1, ["cuda", "cpu"]),
        (None, "7.0", 1, ["rocm", "cpu"]),
    ],
)
def test_the_best_variant_follows_torch_and_the_machine(monkeypatch, cuda, hip, gpus, expected):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    assert torch_variants.usable_variants() == expected


def test_another_torch_is_an_error_that_names_both(tmp_path):
    # As in real life, that torch also lacks a function which a constructor calls.
    image = file_of("tests.rules.extension.operators").read_bytes()
    assert b"_ZN5torch7LibraryC1" in image
    (tmp_path / "operators.so").write_bytes(image.replace(b"5torch7Library", b"5torch7Missing"))
    shutil.copy(file_of("tests.rules.extension.stable"), tmp_path)
    shutil.copy(file_of("package.ops.plain_cpu"), tmp_path)
    code = """
import torch, traceback
for statement in ["import operators", "import stable", "torch.ops.load_library('plain_cpu.so')"]:
    try:
        exec(statement)
    except Exception:
        print(traceback.format_exc())
"""
    environment = os.environ | {
        "LD_PRELOAD": os.path.abspath("tests/rules/extension/libolder_torch.so")
    }
    result = run(sys.executable, "-c", code, cwd=tmp_path, env=environment)
    assert result.returncode == 0, result.stderr
    built_for = {"operators": RELEASE, "stable": "2.10.0 or later", "plain_cpu": RELEASE}
    for name, version in built_for.items():
        message = f"{name} was built for torch {version}, but this process has torch 2.9.1. Rebuild"
        assert f"ImportError: {message}" in result.stdout
