"""Several variants in one program, the ROCm one, and what an interpreter hands on."""

import os
import re
import sys
from pathlib import Path

import pytest
from probing import (
    PRINT_INTERPRETER,
    RUN_MODEL,
    failure,
    needed_libraries,
    output_of,
    printed,
    resident_bytes,
)

# No lock has torch for ROCm, so that variant gets this test's.
PACKAGES = next(folder for folder in sys.path if os.path.isdir(folder + "/torch"))


def test_rocm_comes_before_cpu():
    assert printed("cpu_rocm_program", PRINT_INTERPRETER) == ["embedded_rocm"]


@pytest.mark.parametrize(
    "choice",
    [
        {"variant": "cpu"},
        {"TORCH_DEPLOY_VARIANT": "cpu"},
        {"variant": "cpu", "TORCH_DEPLOY_VARIANT": "rocm"},
    ],
)
def test_the_option_or_else_the_variable_chooses(choice):
    assert printed("cpu_rocm_program", PRINT_INTERPRETER, **choice) == ["with_modules"]


def test_a_missing_variant_lists_the_linked_ones():
    error = failure("cpu_rocm_program", "", variant="cuda")
    assert "'cuda' is not linked into this program. It has: rocm, cpu." in error


def test_only_the_chosen_variant_is_in_memory():
    stem = "torch_deploy_payload_rocm"
    assert resident_bytes("cpu_rocm_program", stem, variant="cpu") < 1_000_000
    assert resident_bytes("cpu_rocm_program", stem, variant="rocm") > 1_000_000


@pytest.mark.parametrize("module", ["counter", "greeting"])
def test_a_variant_has_modules_that_another_lacks(module):
    source = f"import {module}; print({module}.__name__)"
    assert printed("cpu_rocm_program", source, variant="cpu") == [module]
    assert f"No module named '{module}'" in failure("cpu_rocm_program", source, variant="rocm")


def test_rocm_has_its_section():
    headers = output_of("objdump", "-h", "interpreter/embedded_rocm/embedded_interpreter_rocm.a")
    assert re.search(r"\.torch_deploy_payload\.interpreter_rocm .*\n.*ALLOC.*READONLY", headers)


def test_rocm_runs_on_the_cpu_without_a_gpu():
    assert printed("cpu_rocm_program", RUN_MODEL, device="", TORCH_DEPLOY_PACKAGES=PACKAGES) == [
        "cpu"
    ]


def test_rocm_says_that_torch_lacks_it():
    error = failure("cpu_rocm_program", "", device="cuda:0", TORCH_DEPLOY_PACKAGES=PACKAGES)
    assert re.search(r"'cuda:0' was asked for, but torch \S+ in \S+ has no ROCm", error)


@pytest.mark.parametrize("program", ["modules_program", "cpu_rocm_program"])
def test_exported_libraries_reach_the_program(program):
    source = """
import ctypes
program = ctypes.CDLL(None)
print(program.exported_constructions(), program.exported_prefix_length(b"10.1.0.0/20"))
"""
    assert printed(program, source) == ["1 20"]
    assert needed_libraries(f"tests/rules/variants/{program}").count("libresolv.so.2") == 1


def test_neither_torch_nor_python_is_linked_into_the_program():
    # Although a builtin of its payload links libtorch.
    libraries = needed_libraries("tests/rules/variants/modules_program")
    assert not [name for name in libraries if re.match("lib(torch|c10|python)", name)]


def test_a_payload_of_another_interface_version_is_refused(tmp_path):
    path = "interpreter/embedded_cpu_payload.so"
    listing = output_of("objdump", "-DF", "--disassemble=torch_deploy_guest", path)
    table = int(re.search(r"<torch_deploy_guest> \(File Offset: (\w+)\)", listing)[1], 16)
    program = bytearray(Path("tests/rules/variants/cpu_program").read_bytes())
    program[program.index(Path(path).read_bytes()) + table] = 99
    (tmp_path / "patched").write_bytes(program)
    (tmp_path / "patched").chmod(0o755)
    assert "has interface version 99, and the runtime needs" in failure(tmp_path / "patched", "")
