"""What embedded_interpreter refuses while Bazel analyses or builds it, and what it declares."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pack_files import expand_folders

HERE = Path("tests/rules/variants/refused")
FAILURES = json.loads((HERE / "failures.json").read_text())
COUNTER = "tests/rules/variants/modules/libcounter.a"


def tool_failure(tool, *arguments):
    command = [sys.executable, "-c", f"import {tool} as t; t.run_main(t.main)", *arguments]
    environment = {
        "PYTHONPATH": ":".join(["rules/private/common", "rules/private/embed", *sys.path]),
        "PATH": "/usr/bin:/bin",
    }
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr


def frozen(path):
    return ["--frozen", path, path]


def module_table_failure(tmp_path, *arguments):
    return tool_failure("module_table", "--output", tmp_path / "out", "--nm", "nm", *arguments)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("external_flag", '"-lz" is not the name of a system library'),
        ("legacy_cpu", 'legacy = True needs suffix = "cuda", not "cpu"'),
        ("native_wheel", "numpy has native libraries, so it cannot be frozen"),
        ("no_platform", "refused:no_platform has no payload for the target platform"),
        ("platforms_of_one_name", 'would give two payloads the name "linux"'),
        ("rocm_without_lock", 'No lock pins torch for the accelerator "rocm"'),
        (
            "two_payloads",
            'two payloads named "cpu": tests/rules/variants/another_cpu and interpreter/',
        ),
        ("unknown_suffix", 'Unknown suffix "tpu". Choose one of: cpu, cuda, all, rocm.'),
    ],
)
def test_analysis_fails(target, message):
    assert message in "\n".join(FAILURES[target])


def test_a_syntax_error_names_the_file_and_the_line(tmp_path):
    (tmp_path / "broken.py").write_text("fine = 1\n\ndef broken(:\n")
    arguments = ["--output", tmp_path / "out", "--file", "frozen/a.py", tmp_path / "broken.py"]
    assert f"{tmp_path}/broken.py:3: SyntaxError" in tool_failure("pack_files", *arguments)


def test_a_linked_subfolder_is_packed_unless_it_leads_nowhere_or_back(tmp_path):
    folder, elsewhere = tmp_path / "folder", tmp_path / "elsewhere"
    folder.mkdir()
    elsewhere.mkdir()
    (folder / "linked").symlink_to(elsewhere)
    (elsewhere / "weights.txt").touch()
    packed = dict(expand_folders([["data", folder]]))
    assert packed == {"data/linked/weights.txt": folder / "linked/weights.txt"}

    arguments = ["pack_files", "--output", tmp_path / "out", "--file", "data", folder]
    (elsewhere / "back").symlink_to(folder)
    assert "linked/back is a link to a folder that holds it" in tool_failure(*arguments)
    (elsewhere / "back").unlink()
    (elsewhere / "lost").symlink_to("absent")
    assert "linked/lost is a link that leads to nothing" in tool_failure(*arguments)


@pytest.mark.parametrize("second", ["b/util.py", "b/util/__init__.py", "b/util.so", "a/util.so"])
def test_two_frozen_modules_with_one_name(tmp_path, second):
    arguments = ["--folder=a", "--folder=b", *frozen("a/util.py"), *frozen(second)]
    expected = f"named 'util': one from a/util.py, and one from {second}."
    assert expected in module_table_failure(tmp_path, *arguments)


def test_a_module_with_a_name_of_the_standard_library(tmp_path):
    error = module_table_failure(tmp_path, "--folder=a", *frozen("a/json.py"))
    assert "named 'json': one from Python's standard library, and one from a/json.py" in error


def test_a_builtin_with_a_name_that_is_taken(tmp_path):
    builtin = ["--builtin", "//:a", COUNTER]
    module = ["--folder=a", *frozen("a/counter.py")]
    assert "named 'counter'" in module_table_failure(tmp_path, *builtin, *module)
    other = ["--builtin", "//:b", shutil.copy(COUNTER, tmp_path)]
    assert "named 'counter'" in module_table_failure(tmp_path, *builtin, *other)


def test_a_builtin_that_defines_no_module(tmp_path):
    error = module_table_failure(
        tmp_path, "--builtin", "//:a", "tests/rules/variants/libexported.lo"
    )
    assert "//:a defines no module" in error


def test_all_refuses_a_library_that_it_could_not_be_supplied_with(tmp_path):
    # This Python's executable uses versioned symbols of the C library.
    maps = Path("/proc/self/maps").read_text().split()
    libc = next(path for path in maps if Path(path).name.startswith(("libc.so", "libc-")))
    arguments = ["objcopy", "/proc/self/exe", tmp_path / "out", "--open", "--carry", libc]
    assert "versioned symbols of libc.so.6" in tool_failure("add_packs", *arguments)


def test_common_attributes_reach_every_target():
    declared = json.loads((HERE / "declared.json").read_text())
    assert {"marked", "marked_archive", "marked.modules", "marked_payload_for_linux"} < set(
        declared
    )
    expected = {"tags": ["manual", "mark"], "testonly": True, "visibility": ["//tests:__pkg__"]}
    assert declared == dict.fromkeys(declared, expected)
