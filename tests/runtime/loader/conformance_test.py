"""A namespace does what ld.so does, for random commands on random libraries.

LOADER_SEEDS says how many sets of libraries to try.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.runtime.loader.conformance import Machine, compare_with_ld_so

HERE = Path(__file__).absolute().parent
GLIBC = tuple(map(int, os.confstr("CS_GNU_LIBC_VERSION").split()[1].split(".")))


@pytest.mark.parametrize("seed", range(int(os.environ.get("LOADER_SEEDS", 16))))
def test_random_libraries_load_and_bind_as_under_ld_so(seed, tmp_path):
    compare_with_ld_so(Machine(HERE, "gcc", [], GLIBC), seed, tmp_path)


def test_the_cache_is_read_as_ldconfig_reads_it():
    listing = subprocess.check_output(["/sbin/ldconfig", "-p"], text=True)
    paths = dict(re.findall(r"(\S+) \(libc6,(?:x86-64|AArch64)\) => (\S+)", listing)[::-1])
    found = subprocess.check_output([HERE / "driver", "cache", *paths], text=True)
    assert found.split() == list(paths.values())
