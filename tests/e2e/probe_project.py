"""A user's project whose extension compiles in a second: tests/extension/probe.c."""

import shutil

from tests.e2e.second_bazel import CHECKOUT
from tests.e2e.tiny_workspace import ROOT_FILES

LOADS = """
load("@rules_pytorch//rules:defs.bzl", "torch_extension", "torch_wheel")
PROBE = ["tests/extension/probe.c", "tests/extension/probe_answer.h"]
"""


def write_project(folder, build):
    (folder / "tests/extension").mkdir(parents=True)
    for name in ("probe.c", "probe_answer.h"):
        shutil.copy(CHECKOUT / "tests/extension" / name, folder / "tests/extension")
    root = ROOT_FILES["WORKSPACE"].format(rules=CHECKOUT, arguments="")
    (folder / "WORKSPACE").write_text(root)
    (folder / "BUILD.bazel").write_text(LOADS + build)
    return folder
