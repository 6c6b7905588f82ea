"""Generated sources, folders of them, and assembly."""

import ctypes

import pytest
from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile

from tests.rules.extension.generated import module
from tests.rules.extension.support import Replay

LIBRARY = ctypes.CDLL(module.__file__)


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("c", 1),
        ("header", 1),
        ("cxx", 2),
        ("library", 3),
        ("file", 4),
        ("assembly", 5),
        ("folders_assembly", 6),
    ],
)
def test_each_kind_of_source_is_in_the_module(source, value):
    assert LIBRARY[f"from_{source}"]() == value


def test_signed_overflow_wraps():
    assert not LIBRARY.is_larger_after_adding_one(2**31 - 1)


def test_assembly_does_not_make_the_stack_executable():
    with open(module.__file__, "rb") as file:
        (stack,) = ELFFile(file).iter_segments("PT_GNU_STACK")
    assert not stack["p_flags"] & P_FLAGS.PF_X


def test_device_code_that_no_variant_would_compile_is_refused(tmp_path):
    replay = Replay("tests/rules/extension/generated/module_commands", tmp_path / "root")
    step = next(each for each in replay.steps if each["source"].endswith("/generated/folder"))
    (replay.root / step["source"] / "k.cu").touch()
    assert "k.cu is device code" in replay.run(step).stderr
