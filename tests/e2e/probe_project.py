"""A user's project whose extension compiles in a second: tests/rules/extension/probe.c."""

import shutil

from tests.e2e.second_bazel import CHECKOUT
from tests.e2e.tiny_workspace import ROOT_FILES

LOADS = """
load("@rules_pytorch//rules:defs.bzl", "torch_extension", "torch_wheel")
PROBE = ["tests/rules/extension/probe.c", "tests/rules/extension/probe_answer.h"]
"""


def write_project(folder, build):
    (folder / "tests/rules/extension").mkdir(parents=True)
    for name in ("probe.c", "probe_answer.h"):
        shutil.copy(CHECKOUT / "tests/rules/extension" / name, folder / "tests/rules/extension")
    root = ROOT_FILES["WORKSPACE"].format(rules=CHECKOUT, arguments="")
    (folder / "WORKSPACE").write_text(root)
    (folder / "BUILD.bazel").write_text(LOADS + build)
    return folder
