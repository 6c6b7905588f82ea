"""The variants that bring CUDA's torch. No GPU is needed."""

import hashlib
import re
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

ALL_PAYLOAD = "interpreter/embedded_all_payload.so"
LEGACY = "libtorch_deployinterpreter_cuda_so"


@pytest.mark.parametrize("program", ["all_program", "legacy_program"])
def test_runs_a_model_with_the_torch_for_cuda(program):
    source = RUN_MODEL + "print(torch.version.cuda is not None)"
    assert printed(program, source) == ["cpu", "True"]


def test_all_has_its_section():
    headers = output_of("objdump", "-h", "interpreter/embedded_all/embedded_interpreter_all.a")
    assert re.search(r"\.torch_deploy_payload\.interpreter_all .*\n.*ALLOC.*READONLY", headers)


def test_all_names_no_library_and_hides_no_symbol():
    assert needed_libraries(ALL_PAYLOAD) == []
    assert "libc.so.6" in needed_libraries("interpreter/embedded_cuda_legacy_payload.so")
    symbols = output_of("nm", "--dynamic", "--defined-only", "--demangle", ALL_PAYLOAD)
    assert "torch_deploy::guest::FindFile" in symbols


def test_all_is_supplied_with_the_libraries_of_its_builtins():
    source = """
import counter, grad_mode, torch
with torch.no_grad():
    print(counter.step(), grad_mode.is_enabled())
"""
    assert printed("all_modules_program", source, source) == ["1 False", "1 False"]


def test_an_extension_finds_the_symbols_of_its_own_interpreter():
    source = """
import ctypes, symbols, torch
assert symbols.find("_Py_NoneStruct") == id(None)
assert ctypes.CDLL(None).symbol_of_the_host() and not symbols.find("symbol_of_the_host")
grad_mode = symbols.find("_ZN3c108GradMode10is_enabledEv")
with torch.no_grad():
    assert not ctypes.CFUNCTYPE(ctypes.c_bool)(grad_mode)()
print(id(None), grad_mode, symbols.find("PyInit_counter"), sep="\\n")
"""
    addresses = set(printed("all_modules_program", source, source))
    assert len(addresses - {"0"}) == 6


def test_a_module_can_be_for_cuda_only():
    assert "No module named 'counter'" in failure(
        "all_modules_program", "import counter", variant="cpu"
    )


def test_legacy_keeps_its_bytes_in_data():
    archive = "interpreter/embedded_cuda_legacy/embedded_interpreter_cuda_legacy.a"
    symbols = re.findall(r"(\S+)\s+\w{16} (_binary\w+)", output_of("objdump", "-t", archive))
    assert sorted(symbols) == [(".data", f"_binary_{LEGACY}_{edge}") for edge in ("end", "start")]
    assert ".torch_deploy_payload" not in output_of("objdump", "-h", archive)


def test_an_old_program_finds_the_payload_between_its_symbols():
    source = f"""
import ctypes, hashlib
start, end = (
    ctypes.addressof(ctypes.c_char.in_dll(ctypes.CDLL(None), "_binary_{LEGACY}_" + edge))
    for edge in ("start", "end")
)
print(hashlib.sha256(ctypes.string_at(start, end - start)).hexdigest())
"""
    payload = Path("interpreter/embedded_cuda_legacy_payload.so").read_bytes()
    assert printed("legacy_program", source) == [hashlib.sha256(payload).hexdigest()]


@pytest.mark.parametrize(
    ("program", "variant", "chosen"),
    [
        ("every_program", "", "all"),
        ("ranked_program", "", "cuda"),
        ("legacy_program", "cuda", "cuda_legacy"),
        *[("every_program", name, name) for name in ("all", "cuda", "cuda_legacy", "rocm", "cpu")],
    ],
)
def test_choice(program, variant, chosen):
    assert printed(program, PRINT_INTERPRETER, variant=variant) == [f"embedded_{chosen}"]


def test_each_variant_brings_its_own_torch():
    source = "import importlib.metadata as m; print(m.version('torch').endswith('+cpu'))"
    assert printed("every_program", source, variant="cuda") == ["False"]
    assert printed("every_program", source, variant="cpu") == ["True"]


@pytest.mark.parametrize("stem", [LEGACY, "torch_deploy_payload_all", "torch_deploy_payload_cuda"])
def test_a_variant_that_is_not_chosen_stays_on_disk(stem):
    assert resident_bytes("every_program", stem, variant="cpu") < 1_000_000
