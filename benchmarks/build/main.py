"""Builds a real project with its setup.py and ninja, and with Bazel, and compares them.

Both sides get the same compiler, torch, Python and cores, and no cache. Fetching is not timed.
CPU time is that of the whole build, with Bazel's server. Only that holds on a busy machine.
"""

import argparse
import contextlib
import json
import os
import shutil
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.build.costs import Cost, compare, record, report, run
from benchmarks.build.setup_py import CXX, SetupPy, peer_python
from benchmarks.build.workspace import CHECKOUT, ENVIRONMENT, Workspace

# The project of each job, and the file that it edits.
JOBS = {
    "torch-scatter": ("torch_scatter", "csrc/cpu/scatter_cpu.cpp"),
    "causal-conv1d": ("causal_conv1d", "csrc/causal_conv1d_fwd.cu"),
    "mmcv": ("mmcv", "mmcv/ops/csrc/pytorch/cpu/nms.cpp"),
    "matrix": ("torch_scatter", None),
}
EDITS = {
    ".cpp": "int edited_by_the_benchmark() { return 1; }",
    ".cu": "__global__ void edited_by_the_benchmark(int* out) { *out = 1; }",
}
FLAG = "--@rules_pytorch//rules/config:"
SIDES = ["setup.py", "Bazel"]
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


def compare_kernels(workspace: Workspace, project: str) -> None:
    """Takes turns, so that a busy spell hits both sides."""
    built = workspace.folder / "bazel-bin"
    for library in [*built.glob("*.so"), *built.glob(f"{project}/*.so")]:
        shutil.copy(library, workspace.folder / library.relative_to(built))
    python = peer_python(workspace)
    folders = [workspace.folder.with_name("setup_py_default"), workspace.folder]
    commands = [[python, TIME_KERNELS, project, str(each)] for each in folders]
    rounds = [
        [json.loads(run(command, built, ENVIRONMENT)) for command in commands]
        for _ in range(KERNEL_ROUNDS)
    ]
    for name in rounds[0][0]:
        best = (1e6 * min(times[name] for times in side) for side in zip(*rounds, strict=True))
        report(f"{name}, µs", *best)


def steps(folder: Path, edited: str) -> Iterator[tuple[str, list[str]]]:
    """Prepares the sources for each build, and gives its name and its GPU architectures."""
    yield "cold", ["90"]
    with (folder / edited).open("a") as file:
        print("", EDITS[Path(edited).suffix], sep="\n", file=file)
    yield "one edit", ["90"]
    if edited.endswith(".cu"):
        yield "one more architecture", ["80", "90"]


def measure_setup_py(setup_py: SetupPy, edited: str) -> None:
    for step, architectures in steps(setup_py.folder, edited):
        # Without --force, setuptools overlooks new flags. ninja still decides what to compile.
        cost = setup_py.build("build_ext", "--inplace", "--force", architectures=architectures)
        record(setup_py.folder.parent, "setup.py", step, cost)


def measure_bazel(workspace: Workspace, project: str, edited: str) -> None:
    workspace.fetch(f"//:{project}")
    for step, architectures in steps(workspace.folder, edited):
        flag = f"{FLAG}cuda_archs={','.join('sm_' + each for each in architectures)}"
        record(workspace.folder.parent, "Bazel", step, workspace.build(flag, f"//:{project}"))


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
        setup_py.python(TIME_KERNELS, "torch_scatter", str(setup_py.folder / "ours"))
        print(f"{wheel.name} runs with Python {python} and torch {torch}.", flush=True)
    compare("4 wheels", theirs, ours)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS, nargs="?", default="torch-scatter")
    parser.add_argument("--compiler", choices=CXX, default="pinned")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--folder", type=Path, help="keeps the builds and their costs; not in /tmp")
    parser.add_argument("--side", choices=SIDES, help="builds only that one, into --folder")
    arguments = parser.parse_args()
    if arguments.side and (not arguments.folder or arguments.job == "matrix"):
        parser.error("--side needs --folder, and a job other than matrix.")
    options = [f"--jobs={arguments.jobs}"]
    if arguments.compiler == "pinned":
        options += ["--repo_env=PYTORCH_CC_TOOLCHAIN=manylinux_2_28"]
    elif shutil.which(CXX[arguments.compiler]):
        options += [f"--repo_env=CC={arguments.compiler}"]
    else:
        sys.exit(f"{CXX[arguments.compiler]} is not on PATH. Install it, or choose another.")
    project, edited = JOBS[arguments.job]
    if project == "causal_conv1d":
        options += [f"{FLAG}accelerator=cuda"]
    sources = Path(os.environ["RUNFILES_DIR"], os.environ[project]).parent

    with contextlib.ExitStack() as stack:
        # Not in /tmp, which Bazel's sandbox hides.
        scratch = arguments.folder or stack.enter_context(TemporaryDirectory(dir="/var/tmp"))
        workspace = Workspace(
            sources, Path(os.environ["BUILD_WORKING_DIRECTORY"], scratch), options
        )
        stack.callback(workspace.shut_down)
        build_file = CHECKOUT / f"examples/{project}/{project}.BUILD"
        shutil.copy(build_file, workspace.folder / "BUILD.bazel")
        if not edited:
            measure_matrix(sources, workspace, arguments.compiler, arguments.jobs)
            return
        if arguments.side != "Bazel":
            setup_py = SetupPy(sources, workspace, arguments.compiler, arguments.jobs)
            workspace.shut_down()
            measure_setup_py(setup_py, edited)
        if arguments.side != "setup.py":
            measure_bazel(workspace, project, edited)
            if workspace.folder.with_name("setup_py_default").exists():
                compare_kernels(workspace, project)


if __name__ == "__main__":
    main()
