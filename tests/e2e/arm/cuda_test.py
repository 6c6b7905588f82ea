"""A cross-built wheel for Grace Hopper. Building it has run the wheel's checks."""

import io
import re
import zipfile

from elftools.elf.elffile import ELFFile

from tests.e2e.arm.emulator import wheel


def test_it_has_code_for_arm_and_hopper_and_needs_the_real_driver():
    path = wheel("tests/e2e/arm/hopper_wheel")
    assert path.name == "hopper-1+cuda13-cp311-cp311-manylinux_2_28_aarch64.whl"
    with zipfile.ZipFile(path) as archive:
        (name,) = (each for each in archive.namelist() if each.endswith(".so"))
        module = archive.read(name)
    assert name.endswith("/hopper.cpython-311-aarch64-linux-gnu.so")
    elf = ELFFile(io.BytesIO(module))
    assert elf["e_machine"] == "EM_AARCH64"
    needed = {tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")}
    assert {"libcuda.so.1", "libtorch_cuda.so"} <= needed
    assert set(re.findall(rb"-arch (sm_\w+)", module)) == {b"sm_90a"}
