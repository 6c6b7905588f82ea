"""A module for one architecture, with CUTLASS, the driver and a folder of kernels. Needs no GPU."""

import re

from tests.rules.extension.support import file_of, needed_libraries

MODULE = file_of("tests.rules.extension.cuda.hopper")


def test_it_needs_the_real_driver_and_has_no_path_to_the_stub():
    assert "libcuda.so.1" in needed_libraries(MODULE)
    assert b"/stubs" not in MODULE.read_bytes()


def test_it_has_code_for_its_own_architecture_alone():
    assert set(re.findall(rb"-arch (sm_\w+)", MODULE.read_bytes())) == {b"sm_90a"}


def test_the_folders_kernels_are_there_with_their_asserts():
    for name in (b".text._Z12first_kernelPi", b".text._Z13second_kernelPi", b"__assertfail"):
        assert name in MODULE.read_bytes()
