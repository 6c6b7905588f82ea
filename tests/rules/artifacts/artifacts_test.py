"""The archive of one variant, the payload in it, and a binary that links it."""

import io
import os
from pathlib import Path

import pytest
from elftools.elf.constants import P_FLAGS, SH_FLAGS
from elftools.elf.elffile import ELFFile

SUFFIX = os.environ["SUFFIX"]
SECTION = f".torch_deploy_payload.interpreter_{SUFFIX}"


@pytest.fixture(scope="module")
def members():
    """The archive's members, as (header, contents)."""
    data, at, found = Path(os.environ["ARCHIVE"]).read_bytes(), 8, []
    assert data.startswith(b"!<arch>\n")
    while at < len(data):
        size = int(data[at + 48 : at + 58])
        found.append((data[at : at + 60], data[at + 60 : at + 60 + size]))
        at += 60 + size + size % 2
    return found


@pytest.fixture(scope="module")
def archived(members):
    return ELFFile(io.BytesIO(members[-1][1]))


@pytest.fixture(scope="module")
def payload(archived):
    return ELFFile(io.BytesIO(archived.get_section_by_name(SECTION).data()))


@pytest.fixture(scope="module")
def binary():
    return ELFFile(io.BytesIO(Path(os.environ["BINARY"]).read_bytes()))


def exported(elf):
    symbols = elf.get_section_by_name(".dynsym").iter_symbols()
    return [symbol.name for symbol in symbols if symbol["st_shndx"] not in ("SHN_UNDEF", "SHN_ABS")]


def test_the_archive_has_its_fixed_name_and_no_time_or_owner(members):
    assert os.environ["ARCHIVE"] == f"interpreter/embedded_{SUFFIX}/embedded_interpreter_{SUFFIX}.a"
    assert members[-1][0][16:40].split() == [b"0", b"0", b"0"]


def test_the_payload_is_a_library_with_one_exported_symbol(payload):
    assert payload["e_type"] == "ET_DYN"
    assert exported(payload) == ["torch_deploy_guest"]


def test_the_payload_needs_only_the_c_and_cpp_runtimes(payload):
    tags = payload.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")
    needed = {tag.needed.split(".so")[0] for tag in tags}
    assert needed <= {"libc", "libm", "libpthread", "libstdc++", "libgcc_s", "ld-linux-x86-64"}


def test_only_the_cuda_payload_has_streams_and_events(payload):
    files = payload.get_section_by_name(".torch_deploy_files").data()
    assert b"lib/libpython3." in files
    assert (b"class CudaDevice" in files) == (SUFFIX == "cuda")


def test_the_section_is_read_only_in_the_archive_and_in_the_binary(archived, binary):
    section = binary.get_section_by_name(SECTION)
    assert (
        section["sh_flags"]
        == archived.get_section_by_name(SECTION)["sh_flags"]
        == SH_FLAGS.SHF_ALLOC
    )
    assert section.data() == archived.get_section_by_name(SECTION).data()
    (segment,) = (
        each for each in binary.iter_segments("PT_LOAD") if each.section_in_segment(section)
    )
    assert not segment["p_flags"] & P_FLAGS.PF_W


def test_the_stack_is_not_executable(archived, payload, binary):
    assert archived.get_section_by_name(".note.GNU-stack")["sh_flags"] == 0
    for elf in (payload, binary):
        (stack,) = elf.iter_segments("PT_GNU_STACK")
        assert not stack["p_flags"] & P_FLAGS.PF_X


def test_export_dynamic_reaches_a_binary_two_libraries_away(binary):
    wanted = {"unreferenced_function", f"_binary_torch_deploy_payload_{SUFFIX}_start"}
    assert wanted <= set(exported(binary))
