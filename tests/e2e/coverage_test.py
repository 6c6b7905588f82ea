"""`bazel coverage` in a user's workspace. Each line says whether the test runs it."""

import re

from tests.e2e import rulesets
from tests.e2e.probe_project import write_project
from tests.e2e.second_bazel import CHECKOUT, ODD_NAME, OFFLINE

BUILD = """
load("@rules_cc//cc:defs.bzl", "cc_library")
load("@rules_python//python:defs.bzl", "py_library")
load("@rules_pytorch//rules:defs.bzl", "torch_library", "torch_pytest")
cc_library(name = "plain", srcs = ["plain.c"])
KERNEL = ["kernel.cc", "kernel.h", "more.cc"]
torch_library(name = "kernel", srcs = KERNEL, unity = 2, deps = [":plain"])
torch_extension(name = "ops", srcs = ["ops.c"] + PROBE, deps = [":kernel"])
py_library(name = "api", srcs = ["api.py", "unused.py"], deps = [":ops"])
torch_pytest(name = "api_test", srcs = ["api_test.py"], deps = [":api"])
"""
SOURCES = {
    "plain.c": """
        int plain(int x) {  // runs
          if (x < 0)  // runs
            return 0;  // missed
          return x;  // runs
        }""",
    "kernel.h": """
        inline int twice(int x) { return 2 * x; }  // runs""",
    "kernel.cc": """
        #include "kernel.h"
        extern "C" int plain(int);
        extern "C" int kernel(int x) { return twice(plain(x)); }  // runs
        extern "C" int other(int x) { return -x; }  // missed""",
    "more.cc": 'extern "C" int more(int x) { return x + 1; }  // missed',
    "ops.c": """
        int kernel(int);
        int answer(void) { return kernel(21); }  // runs
        int never(void) { return 0; }  // missed""",
    "api.py": """
import ctypes, ops  # runs
def answer(is_wanted):  # runs
    if is_wanted:  # runs
        return ctypes.CDLL(ops.__file__).answer()  # runs
    return 0  # missed""",
    "unused.py": "import os  # missed",
}
TEST = "import api\ndef test_answer(): assert api.answer(True) == {}\n"
# Bazel would download its own, which only joins reports.
NO_GENERATOR = ["--coverage_report_generator=@bazel_tools//tools/test:collect_coverage"]


def marked_lines(text):
    marks = (line.rpartition(" ")[2] for line in text.splitlines())
    return {n: mark == "runs" for n, mark in enumerate(marks, 1) if mark in ("runs", "missed")}


def test_it_reports_python_and_native_lines_and_keeps_a_failure(tmp_path, start_bazel):
    project = write_project(tmp_path / ODD_NAME, BUILD)
    for name, text in (SOURCES | {"api_test.py": TEST.format(42)}).items():
        (project / name).write_text(text + "\n")
    bazel = start_bazel(project, rulesets.for_workspace(tmp_path) + OFFLINE[1:] + NO_GENERATOR)
    bazel.options += bazel.borrow("pytorch_python", "pytorch_tools", *bazel.wheel_repositories())
    command = ["coverage", "--nobuild_runfile_links", "--test_output=errors", ":api_test"]
    # The sandbox would hide a checkout in /tmp.
    command.append(f"--sandbox_add_mount_pair={CHECKOUT}")
    bazel.succeed(*command)
    records = (project / "bazel-testlogs/api_test/coverage.dat").read_text().split("SF:")[1:]
    reported = {
        record.partition("\n")[0]: {
            int(line): count != "0" for line, count in re.findall(r"DA:(\d+),(\d+)", record)
        }
        for record in records
        if not record.startswith("tests/rules/extension/probe")
    }
    assert reported == {name: marked_lines(text) for name, text in SOURCES.items()}

    (project / "api_test.py").write_text(TEST.format(43))
    assert "assert 42 == 43" in bazel.fail(*command)
