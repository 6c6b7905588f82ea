"""Runs what for_arm has built, under qemu-user and on Debian's glibc for Arm."""

import functools
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

ARM = Path(os.environ["TEST_SRCDIR"], "arm")
WORKSPACE = ARM / os.environ["TEST_WORKSPACE"]
SYSTEM = Path("/usr/aarch64-linux-gnu")
# Grace mostly has the larger pages.
PAGE_SIZES = [4096, 65536]
PROCESSOR = """\
processor\t: {}
Features\t: fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x4
CPU part\t: 0xd0c
CPU revision\t: 1

"""


@functools.cache
def root():
    """qemu looks for each file here first. torch crashes on the /proc/cpuinfo of an x86-64."""
    folder = Path(os.environ["TEST_TMPDIR"], "root")
    (folder / "proc").mkdir(parents=True)
    (folder / "proc/cpuinfo").write_text("".join(map(PROCESSOR.format, range(os.cpu_count()))))
    registers = folder / "sys/devices/system/cpu/cpu0/regs/identification"
    registers.mkdir(parents=True)
    (registers / "midr_el1").write_text("0x00000000414fd0c1\n")
    (folder / "lib").symlink_to(SYSTEM / "lib")
    return folder


def emulator(page_size):
    """The start of a command line. The Neoverse N1 of Graviton 2 has no SVE, which is slow here."""
    return [shutil.which("qemu-aarch64"), "-cpu", "neoverse-n1", "-L", root(), "-p", str(page_size)]


def run(*command, page_size=4096, **environment):
    """Returns what a program printed."""
    environment |= {"HOME": os.environ["TEST_TMPDIR"], "RUNFILES_DIR": ARM}
    command = [*emulator(page_size), *command]
    result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    assert result.returncode == 0, result.stdout
    return result.stdout


def wheel(pattern):
    (path,) = WORKSPACE.glob(f"{pattern}.dist/*.whl")
    return path


def run_python(installed, *arguments, **settings):
    """Runs the Python for Arm, with torch and that wheel."""
    (python,) = ARM.glob("*/prefix/bin/python3.11")
    (site,) = ARM.glob("pytorch_packages/*/lib/python3.11/site-packages")
    folder = Path(os.environ["TEST_TMPDIR"], installed.stem)
    with zipfile.ZipFile(installed) as archive:
        archive.extractall(folder)
    return run(python, "-B", *arguments, PYTHONPATH=f"{folder}:{site}", **settings)
