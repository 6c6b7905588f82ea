"""A project's own setup.py, with ninja, and with a workspace's compilers, Python and torch."""

import re
import shlex
import shutil
import sys
from pathlib import Path

from benchmarks.build.costs import Cost, run, timed
from benchmarks.build.workspace import ENVIRONMENT, Workspace

CUDA_ARCHITECTURE = "90"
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


def with_best_settings(script: str) -> str:
    """With ninja, and for one GPU architecture with no line numbers, as the workspace builds."""
    script = script.replace("use_ninja=False", "use_ninja=True").replace('"-lineinfo",', "")
    one = f'"-gencode=arch=compute_{CUDA_ARCHITECTURE},code=sm_{CUDA_ARCHITECTURE}"'
    return re.sub(r"\+ cc_flag\b", f"+ [{one}]", script)


class SetupPy:
    """It works until the workspace makes one for another stack."""

    def __init__(
        self, sources: Path, workspace: Workspace, compiler: str, jobs: int, stack: str = "default"
    ) -> None:
        self.folder = shutil.copytree(sources, workspace.folder.with_name(f"setup_py_{stack}"))
        script = self.folder / "setup.py"
        script.write_text(with_best_settings(script.read_text()))

        workspace.write("peer/BUILD.bazel", BUILD)
        workspace.write("peer/python.py", PYTHON)
        workspace.bazel("build", f"--@rules_pytorch//rules/config:stack={stack}", "//peer:python")
        self._python = str((workspace.folder / "bazel-bin/peer").resolve() / "python")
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

    def build(self, *arguments: str) -> Cost:
        cost = timed([self._python, "setup.py", *arguments], self.folder, self._environment)
        if not any(self.folder.rglob("build.ninja")):
            sys.exit("setup.py did not use ninja, so the comparison would be unfair to it.")
        return cost
