"""A wheel of the pinned toolchain, here and on the oldest system that its tag promises."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

WHEEL = Path(os.environ["WHEEL"])
SYSTEM = {Path(path).name: Path(path).absolute() for path in os.environ["SYSTEM"].split()}
PROGRAM = """
import ctypes, os, torch, modern
describe = ctypes.CDLL(modern.__file__).describe
describe.restype = ctypes.c_char_p
print(describe().decode(), os.confstr("CS_GNU_LIBC_VERSION"))
print("libstdc++.so.6.0.24" in open("/proc/self/maps").read())
"""


@pytest.fixture
def installed(tmp_path):
    with zipfile.ZipFile(WHEEL) as wheel:
        wheel.extractall(tmp_path)
    return tmp_path


def test_it_has_the_tag_unasked_and_searches_no_folder_of_the_toolchain(installed):
    assert WHEEL.name.endswith("-manylinux_2_28_x86_64.whl")
    (module,) = installed.glob("*.so")
    assert b"/usr/lib" not in module.read_bytes()


def test_it_runs_here(installed):
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=installed, text=True)
    assert printed.startswith('2 1 2.5 ".txt" glibc')


def test_it_runs_on_glibc_2_28_with_the_libstdcxx_of_gcc_7(installed):
    folders = ":".join({str(path.parent) for path in SYSTEM.values()})
    loader = [SYSTEM["ld-linux-x86-64.so.2"], "--inhibit-cache", "--library-path", folders]
    command = [*loader, Path(sys.executable).resolve(), "-c", PROGRAM]
    printed = subprocess.check_output(command, cwd=installed, text=True)
    assert printed == '2 1 2.5 ".txt" glibc 2.28\nTrue\n'
