"""Builds a real project with its setup.py and ninja, and with Bazel, and compares them.

Both sides get the same compiler, torch, Python and cores, and no cache. Fetching is not timed.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

from benchmarks.build.costs import Cost, compare, report
from benchmarks.build.setup_py import CUDA_ARCHITECTURE, CXX, SetupPy
from benchmarks.build.workspace import CHECKOUT, Workspace

# The project of each job, and the file that it edits.
JOBS = {
    "torch-scatter": ("torch_scatter", "csrc/cpu/scatter_cpu.cpp"),
    "causal-conv1d": ("causal_conv1d", "csrc/causal_conv1d_fwd.cu"),
    "matrix": ("torch_scatter", None),
}
EDITS = {
    ".cpp": "int edited_by_the_benchmark() { return 1; }",
    ".cu": "__global__ void edited_by_the_benchmark(int* out) { *out = 1; }",
}
KERNEL_ROUNDS = 3
TIME_KERNELS = str(Path(__file__).with_name("time_kernels.py"))

STACKS = {
    f"py{python}_torch{torch}": (python, torch)
    for python in ("3.11", "3.12")
    for torch in ("2.13.0", "2.14.1")
}
LOCKS = """
load("@rules_pytorch//rules:defs.bzl", "torch_locks")
torch_locks(name = "locks", src = "cpu.in", locks = {{"cpu": "cpu.txt"}}, python_version = "{}")
"""
RELEASE = f"""
load("@rules_pytorch//rules:defs.bzl", "torch_wheel", "torch_wheel_matrix")
torch_wheel(
    name = "wheel",
    distribution = "torch-scatter",
    version = "2.1.2+torch{{torch}}",
    deps = ["//:torch_scatter"],
)
torch_wheel_matrix(name = "release", wheel = "wheel", stacks = {list(STACKS)})
"""


def compare_kernels(setup_py: SetupPy, ours: Path) -> None:
    """Takes turns, so that a busy spell hits both sides."""
    rounds = [
        [json.loads(setup_py.python(TIME_KERNELS, str(each))) for each in (setup_py.folder, ours)]
        for _ in range(KERNEL_ROUNDS)
    ]
    for name in rounds[0][0]:
        best = (1000 * min(times[name] for times in side) for side in zip(*rounds, strict=True))
        report(f"{name}, CPU ms", *best)


def measure_edit(setup_py: SetupPy, workspace: Workspace, project: str, edited: str) -> None:
    target, command = f"//:{project}", ["build_ext", "--inplace"]
    workspace.fetch(target)
    compare("cold", setup_py.build(*command), workspace.build(target))
    for folder in (setup_py.folder, workspace.folder):
        with (folder / edited).open("a") as file:
            print("", EDITS[Path(edited).suffix], sep="\n", file=file)
    compare("one edit", setup_py.build(*command), workspace.build(target))
    if project == "torch_scatter":
        for library in workspace.folder.glob("bazel-bin/torch_scatter/*.so"):
            shutil.copy(library, workspace.folder / project)
        compare_kernels(setup_py, workspace.folder)


def measure_matrix(sources: Path, workspace: Workspace, compiler: str, jobs: int) -> None:
    for name, (python, torch) in STACKS.items():
        workspace.write(f"{name}/cpu.in", f"torch=={torch}\nninja\nnumpy\nsetuptools\n")
        workspace.write(f"{name}/BUILD.bazel", LOCKS.format(python))
        workspace.bazel("run", f"//{name}:locks.update")
    workspace.declare_stacks(
        {
            name: {"python_version": python, "locks": {"cpu": f"//{name}:cpu.txt"}}
            for name, (python, _) in STACKS.items()
        }
    )
    workspace.write("release/BUILD.bazel", RELEASE)
    workspace.fetch("//release")
    ours, theirs = workspace.build("//release"), Cost()
    for name, (python, torch) in STACKS.items():
        setup_py = SetupPy(sources, workspace, compiler, jobs, name)
        theirs += setup_py.build("bdist_wheel")
        pattern = f"bazel-bin/release/release.dist/*+torch{torch}-cp{python.replace('.', '')}-*"
        (wheel,) = workspace.folder.glob(pattern)
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(setup_py.folder / "ours")
        setup_py.python(TIME_KERNELS, str(setup_py.folder / "ours"))
        print(f"{wheel.name} runs with Python {python} and torch {torch}.", flush=True)
    compare("4 wheels", theirs, ours)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS, nargs="?", default="torch-scatter")
    parser.add_argument("--compiler", choices=CXX, default="pinned")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    options = [f"--jobs={arguments.jobs}"]
    if arguments.compiler == "pinned":
        options += ["--repo_env=PYTORCH_CC_TOOLCHAIN=manylinux_2_28"]
    elif shutil.which(CXX[arguments.compiler]):
        options += [f"--repo_env=CC={arguments.compiler}"]
    else:
        sys.exit(f"{CXX[arguments.compiler]} is not on PATH. Install it, or choose another.")
    project, edited = JOBS[arguments.job]
    if project == "causal_conv1d":
        flags = ["accelerator=cuda", f"cuda_archs=sm_{CUDA_ARCHITECTURE}"]
        options += [f"--@rules_pytorch//rules/config:{flag}" for flag in flags]
    sources = Path(os.environ["RUNFILES_DIR"], os.environ[project]).parent

    # Not in /tmp, which Bazel's sandbox hides.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        workspace = Workspace(sources, Path(scratch), options)
        shutil.copy(
            CHECKOUT / f"examples/{project}/{project}.BUILD", workspace.folder / "BUILD.bazel"
        )
        try:
            if edited:
                setup_py = SetupPy(sources, workspace, arguments.compiler, arguments.jobs)
                measure_edit(setup_py, workspace, project, edited)
            else:
                measure_matrix(sources, workspace, arguments.compiler, arguments.jobs)
        finally:
            workspace.shut_down()


if __name__ == "__main__":
    main()
