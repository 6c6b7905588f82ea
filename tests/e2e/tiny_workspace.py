"""A workspace of the user's own, whose torch is a tiny local wheel."""

from tests.e2e import rulesets
from tests.e2e.second_bazel import CHECKOUT, ODD_NAME, OFFLINE
from tests.e2e.tiny_wheels import write_wheel

LOADS = """
load("@rules_python//python:defs.bzl", "py_library")
load("@rules_pytorch//rules:defs.bzl", "embedded_interpreter", "torch_locks", "torch_py_binary")
"""
PROGRAM = 'torch_py_binary(name = "main", srcs = ["main.py"], deps = ["@pytorch//pkg:my_extra"])'
MAIN = """
import os, pathlib, sys, extra, torch
print(sorted(os.listdir(extra.__path__[0])), os.path.exists(extra.__cached__))
assert [p.read_text() for p in pathlib.Path(extra.__path__[0] + "_data").iterdir()] == ["x"]
print(pathlib.Path(os.__file__).resolve(), sys.argv[1:])
print(sorted(name for name in os.listdir(extra.__path__[0] + "/..") if name.endswith("-info")))
"""
LOCKS = 'locks = {"cpu": "//:lock.txt"}'
ROOT_FILES = {
    "WORKSPACE": """
local_repository(name = "rules_pytorch", path = "{rules}")
load("@rules_pytorch//rules:repositories.bzl", "pytorch_repositories", "rules_pytorch_dependencies")
rules_pytorch_dependencies()
pytorch_repositories({arguments})
""",
    "MODULE.bazel": """
bazel_dep(name = "rules_python", version = "1.7.0")
bazel_dep(name = "rules_pytorch")
local_path_override(module_name = "rules_pytorch", path = "{rules}")
pytorch = use_extension("@rules_pytorch//rules:extensions.bzl", "pytorch")
pytorch.configure({arguments})
use_repo(pytorch, "pytorch")
""",
}


class TinyWorkspace:
    def __init__(self, folder, start_bazel, bzlmod=False, output_base=None):
        self.folder, self.wheels = folder / ODD_NAME, folder / ODD_NAME / "wheels"
        extra = {
            "extra/__init__.py": "import helper",
            "extra/BUILD": "data",
            "extra/a b:c.txt": "x",
            f"extra_data/{ODD_NAME}": "x",
        }
        self.pins = {
            "sources": "--no-index\n--find-links wheels",
            "torch": write_wheel(self.wheels, "torch", "2.13.0", {"torch/__init__.py": ""}),
            "extra": write_wheel(self.wheels, "my_extra", "1.0", extra, requires=["Helper"]),
            "helper": write_wheel(self.wheels, "helper", "1.0", {"helper.py": ""}),
        }
        (self.folder / "main.py").write_text(MAIN)
        self.root_file = "MODULE.bazel" if bzlmod else "WORKSPACE"
        options = (rulesets.for_bzlmod if bzlmod else rulesets.for_workspace)(folder) + OFFLINE[1:]
        self.bazel = start_bazel(self.folder, options + rulesets.REAL_OPTIONS, output_base)
        self.prefix = rulesets.EXTENSION_PREFIX * bzlmod
        self.bazel.options += self.bazel.borrow("pytorch_tools", prefix=self.prefix)

    def write(self, arguments=LOCKS, build=PROGRAM, more="", **pins):
        root = ROOT_FILES[self.root_file].format(rules=CHECKOUT, arguments=arguments)
        set_up = rulesets.REAL_SET_UP * (self.root_file == "WORKSPACE")
        (self.folder / self.root_file).write_text(set_up + root + more)
        (self.folder / "BUILD.bazel").write_text(LOADS + build)
        # As an editor on Windows saves it.
        text = "\n".join(["# Pins", *(self.pins | pins).values()])
        text = text.replace(" --hash", " \\\n  --hash").replace("\n", "\r\n")
        (self.folder / "lock.txt").write_bytes(text.encode("utf-8-sig"))
        # Only the pinned Python can be borrowed.
        is_pinned = not any(word in arguments for word in ("environment", "interpreter", "python_"))
        return self.bazel.borrow("pytorch_python", prefix=self.prefix) * is_pinned

    def run(self, *options, env=None, **settings):
        """Returns what the program printed."""
        return self.bazel.succeed("run", *self.write(**settings), "//:main", *options, env=env)

    def error(self, *options, env=None, **settings):
        command = ["build", "--nobuild", *self.write(**settings), "//:main", *options]
        return self.bazel.fail(*command, env=env)
