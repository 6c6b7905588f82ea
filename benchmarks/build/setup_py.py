"""A project's own setup.py, with ninja, and with a workspace's compilers, Python and torch."""

import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.build.costs import Cost, run, timed
from benchmarks.build.workspace import ENVIRONMENT, Workspace, fresh_copy

CXX = {"clang": "clang++", "gcc": "g++", "pinned": "g++"}
BUILD = """
load("@rules_pytorch//rules:defs.bzl", "torch_py_binary")

NVCC = ["nvidia-cuda-cccl", "nvidia-cuda-crt", "nvidia-cuda-nvcc", "nvidia-nvvm"]

torch_py_binary(
    name = "python",
    srcs = ["python.py"],
    deps = ["@pytorch//pkg:" + each for each in ["ninja", "packaging", "setuptools"]] + select({
        "@rules_pytorch//rules/config:is_cuda": ["@pytorch//pkg:" + each for each in NVCC],
        "//conditions:default": [],
    }),
)
"""
PYTHON = "import os, sys; os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
FOLDERS = "import sysconfig, torch; print(sysconfig.get_path('include')); print(*torch.__path__)"


# setuptools no longer has pkg_resources, which mmcv's script imports.
PKG_RESOURCES = """from importlib.metadata import PackageNotFoundError as DistributionNotFound
from importlib.metadata import distribution as get_distribution
from packaging.version import parse as parse_version"""


def with_best_settings(script: str, architectures: Sequence[str]) -> str:
    """With ninja, and for these GPU architectures with no line numbers, as the workspace builds."""
    script = script.replace("use_ninja=False", "use_ninja=True").replace('"-lineinfo",', "")
    script = re.sub(r"from pkg_resources import .*", PKG_RESOURCES, script)
    flags = [f"-gencode=arch=compute_{each},code=sm_{each}" for each in architectures]
    return re.sub(r"\+ cc_flag\b", f"+ {flags}", script)


def peer_python(workspace: Workspace, stack: str = "default") -> str:
    """Builds a launcher of the workspace's Python, with torch and what setup.py needs."""
    workspace.write("peer/BUILD.bazel", BUILD)
    workspace.write("peer/python.py", PYTHON)
    workspace.bazel("build", f"--@rules_pytorch//rules/config:stack={stack}", "//peer:python")
    return str((workspace.folder / "bazel-bin/peer").resolve() / "python")


class SetupPy:
    """It works until the workspace makes one for another stack."""

    def __init__(
        self, sources: Path, workspace: Workspace, compiler: str, jobs: int, stack: str = "default"
    ) -> None:
        self.folder = fresh_copy(sources, workspace.folder.with_name(f"setup_py_{stack}"))
        self._script = (sources / "setup.py").read_text()

        self._python = peer_python(workspace, stack)
        headers, torch = run([self._python, "-c", FOLDERS], self.folder, ENVIRONMENT).splitlines()
        site = Path(torch).parent
        cuda = site / "nvidia/cu13"
        for library in cuda.glob("lib/libcudart.so.*"):
            (self.folder / "libcudart.so").symlink_to(library)
        cc, cxx = compiler, CXX[compiler]
        if compiler == "pinned":
            workspace.bazel("build", "--nobuild", "@pytorch_manylinux//:toolchain")
            programs = workspace.output_base / "external/pytorch_manylinux/gcc/bin"
            cc, cxx = (f"{programs}/x86_64-conda-linux-gnu-{each}" for each in ("gcc", "g++"))
        # The pinned Python's own flags, but for folders of the machine that built it.
        flags = shlex.join(["-DNDEBUG", "-fwrapv", "-O2", "-Wall", f"-I{headers}"])
        self._environment = ENVIRONMENT | {
            "CC": cc,
            "CFLAGS": flags,
            "CUDA_HOME": str(cuda),
            "CXX": cxx,
            "CXXFLAGS": flags,
            "FORCE_ONLY_CPU": "1",
            "LDCXXSHARED": shlex.join([cxx, "-shared", "-L."]),
            "LDSHARED": shlex.join([cxx, "-shared", "-L."]),
            "MAX_JOBS": str(jobs),
            "PATH": f"{site.parents[2] / 'bin'}:{ENVIRONMENT['PATH']}",
        }

    def python(self, *arguments: str) -> str:
        return run([self._python, *arguments], self.folder.parent, self._environment)

    def build(self, *arguments: str, architectures: Sequence[str] = ()) -> Cost:
        (self.folder / "setup.py").write_text(with_best_settings(self._script, architectures))
        cost = timed([self._python, "setup.py", *arguments], self.folder, self._environment)
        if not any(self.folder.rglob("build.ninja")):
            sys.exit("setup.py did not use ninja, so the comparison would be unfair to it.")
        return cost
