"""The archive, in each kind of program and with each linker."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from probing import PRINT_INTERPRETER, failure, output_of, printed

ARGUMENTS = json.loads(Path("tests/rules/variants/link_arguments.json").read_text())
STOCK = ARGUMENTS["embedded_cpu"]
ARCHIVE = next(word for word in STOCK if word.endswith("embedded_interpreter_cpu.a"))
VERSION_SCRIPT = "-Wl,--version-script=tests/rules/variants/probe.lds"


@pytest.fixture(params=["bfd", "gold", "lld"])
def linker(request):
    if not shutil.which(f"ld.{request.param}"):
        pytest.skip(f"ld.{request.param} is not installed")
    return f"-fuse-ld={request.param}"


@pytest.fixture
def output(tmp_path):
    yield tmp_path / "linked"
    shutil.rmtree(tmp_path)  # Each holds a whole payload.


def link(output, *arguments):
    command = [ARGUMENTS["compiler"], "-o", output, *arguments, "-lstdc++", "-lm"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def link_and_strip(output, *arguments):
    result = link(output, "-Wl,--gc-sections,--fatal-warnings", *arguments)
    assert result.returncode == 0, result.stderr
    output_of("strip", "--strip-all", output)


def assert_runs(program, **variables):
    lines = printed(program, PRINT_INTERPRETER, "import zlib; print(zlib.crc32(b'a'))", **variables)
    assert lines == ["embedded_cpu", "3904355907"]


@pytest.mark.parametrize(("flag", "kind"), [("-pie", "DYN"), ("-no-pie", "EXEC")])
def test_in_a_stripped_program(linker, flag, kind, output):
    link_and_strip(output, linker, flag, *STOCK, *ARGUMENTS["main"])
    assert f" {kind} (" in output_of("readelf", "--file-header", output)
    assert_runs(output)


def test_in_a_stripped_library_with_a_version_script(linker, output):
    link_and_strip(output, linker, "-shared", VERSION_SCRIPT, *STOCK, *ARGUMENTS["probe"])
    assert "_binary_" not in output_of("nm", "--dynamic", output)
    assert_runs("dlopen_program", PROBE_LIBRARY=output)
    program = output.with_name("program")
    link_and_strip(program, linker, "tests/rules/variants/main.cc", output)
    assert_runs(program)


def test_the_archive_alone_is_enough(linker, output):
    whole = ["-Wl,--whole-archive", ARCHIVE, "-Wl,--no-whole-archive", "-Wl,--export-dynamic"]
    link_and_strip(output, linker, *whole, *ARGUMENTS["main"])
    assert_runs(output)


def test_in_a_library_that_bazel_links():
    assert_runs("dlopen_program", PROBE_LIBRARY="tests/rules/variants/libprobe.so")


def test_two_payloads_of_one_variant_do_not_link(output):
    result = link(output, *STOCK, *ARGUMENTS["another_cpu"], *ARGUMENTS["main"])
    assert result.returncode != 0
    assert "link_only_one_embedded_interpreter_of_the_variant_cpu" in result.stderr


def test_two_payloads_of_one_variant_in_two_files_are_refused(output):
    library = output.with_name("libanother.so")
    link_and_strip(library, "-shared", *ARGUMENTS["another_cpu"])
    link_and_strip(output, *STOCK, *ARGUMENTS["main"], "-Wl,--no-as-needed", library)
    labels = "//interpreter:embedded_cpu and //tests/rules/variants:another_cpu"
    assert f"two payloads named 'cpu': {labels}" in failure(output, "")
