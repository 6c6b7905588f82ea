"""Both hosts, with the real torch for Arm."""

from pathlib import Path

from tests.e2e.arm.emulator import WORKSPACE, run, run_python, wheel

ROOM = {"GLIBC_TUNABLES": "glibc.rtld.optional_static_tls=131072"}


def test_four_interpreters_of_the_wheel_answer_on_one_copy_of_the_weights():
    host = wheel("interpreter/python/wheel")
    assert host.name.endswith("-cp311-cp311-manylinux_2_28_aarch64.whl")
    program = Path(__file__).absolute().with_name("share_weights.py")
    printed = run_python(host, program, page_size=65536, **ROOM)
    assert printed == f"4 answers, {512 * 512 * 4} bytes shared\n"


def test_sixteen_interpreters_of_a_binary_compute_with_torch():
    assert run(WORKSPACE / "tests/e2e/arm/server", "16", **ROOM) == "7 10 15 22 \n" * 16
