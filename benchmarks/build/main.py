"""Builds torch-scatter's CPU sources with setup.py and ninja, and with Bazel, and compares them.

Both sides get the same compiler, torch, Python and cores, and no cache. Fetching is not timed.
"""

import argparse
import json
import os
import resource
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import ninja

CXX = {"gcc": "g++", "clang": "clang++"}
EDITED = "csrc/cpu/scatter_cpu.cpp"
KERNEL_ROUNDS = 3


class Cost(NamedTuple):
    wall: float
    cpu: float


def run(command: list[str], folder: Path, environment: dict[str, str]) -> str:
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{' '.join(command)} failed in {folder}:\n{result.stdout}{result.stderr}")
    return result.stdout.strip()


def timed(command: list[str], folder: Path, environment: dict[str, str]) -> Cost:
    def children() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    wall, cpu = time.monotonic(), children()
    run(command, folder, environment)
    return Cost(time.monotonic() - wall, children() - cpu)


def edit(sources: Path) -> None:
    with (sources / EDITED).open("a") as file:
        file.write("\nint edited_by_the_benchmark() { return 1; }\n")


def measure_setup_py(sources: Path, compiler: str, jobs: int) -> list[Cost]:
    script = sources / "setup.py"
    script.write_text(script.read_text().replace("use_ninja=False", "use_ninja=True"))
    # The pinned Python's own flags name folders of the machine that built it. These are the rest.
    flags = shlex.join(
        ["-DNDEBUG", "-fwrapv", "-O2", "-Wall", f"-I{sysconfig.get_path('include')}"]
    )
    environment = os.environ | {
        "CC": compiler,
        "CFLAGS": flags,
        "CXX": CXX[compiler],
        "CXXFLAGS": flags,
        "FORCE_ONLY_CPU": "1",
        "LDCXXSHARED": f"{CXX[compiler]} -shared",
        "LDSHARED": f"{CXX[compiler]} -shared",
        "MAX_JOBS": str(jobs),
        "PATH": f"{Path(ninja.__file__).parents[4] / 'bin'}:{os.environ['PATH']}",
    }
    command = [sys.executable, "setup.py", "build_ext", "--inplace"]
    cold = timed(command, sources, environment)
    if not any(sources.rglob("build.ninja")):
        sys.exit("setup.py did not use ninja, so the comparison would be unfair to it.")
    edit(sources)
    return [cold, timed(command, sources, environment)]


def server_seconds(output_base: Path) -> float:
    """The CPU time of Bazel's server and of every action that it has run."""
    pid = (output_base / "server" / "server.pid.txt").read_text()
    fields = Path("/proc", pid, "stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def measure_bazel(sources: Path, compiler: str, jobs: int, output_base: Path) -> list[Cost]:
    workspace = Path(os.environ["BUILD_WORKSPACE_DIRECTORY"])
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    bazel = [str(workspace / "tools" / "bazel"), f"--output_base={output_base}"]
    build = [*bazel, "build", "@torch_scatter", f"--override_repository=torch_scatter={sources}"]
    build += [f"--repo_env=CC={compiler}", f"--jobs={jobs}", "--disk_cache=", "--remote_cache="]
    # The sources are in /tmp, which the sandbox would hide.
    build += ["--noincompatible_sandbox_hermetic_tmp", "--experimental_convenience_symlinks=ignore"]
    try:
        run([*build, "--nobuild"], workspace, environment)
        run([*bazel, "shutdown"], workspace, environment)
        cold = timed(build, workspace, environment)
        after_cold = server_seconds(output_base)
        edit(sources)
        rebuild = timed(build, workspace, environment)
        after_rebuild = server_seconds(output_base)
    finally:
        run([*bazel, "shutdown"], workspace, environment)
    for library in output_base.glob("execroot/*/bazel-out/*/bin/external/*torch_scatter/*/*.so"):
        shutil.copy(library, sources / "torch_scatter")
    return [
        Cost(cold.wall, cold.cpu + after_cold),
        Cost(rebuild.wall, rebuild.cpu + after_rebuild - after_cold),
    ]


def measure_kernels(folders: list[Path]) -> list[dict[str, float]]:
    """Takes turns, so that a busy spell hits both sides."""
    program = [sys.executable, str(Path(__file__).with_name("time_kernels.py"))]
    best: list[dict[str, float]] = [{} for _ in folders]
    for _ in range(KERNEL_ROUNDS):
        for folder, times in zip(folders, best, strict=True):
            output = run([*program, str(folder)], folder, dict(os.environ))
            for name, seconds in json.loads(output).items():
                times[name] = min(seconds, times.get(name, seconds))
    return best


def report(name: str, theirs: float, ours: float) -> None:
    print(f"{name:<28}{theirs:>10.1f}{ours:>10.1f}{ours / theirs:>8.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("setup_py", help=argparse.SUPPRESS)
    parser.add_argument("--compiler", choices=CXX, default="gcc")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    if not shutil.which(CXX[arguments.compiler]):
        sys.exit(f"{CXX[arguments.compiler]} is not on PATH. Install it, or choose another.")
    original = Path(os.environ["RUNFILES_DIR"], arguments.setup_py).parent

    with tempfile.TemporaryDirectory() as scratch:
        folders = [shutil.copytree(original, Path(scratch, side)) for side in ("setup", "bazel")]
        theirs = measure_setup_py(folders[0], arguments.compiler, arguments.jobs)
        print(f"setup.py: {theirs}. Now Bazel.", file=sys.stderr)
        ours = measure_bazel(folders[1], arguments.compiler, arguments.jobs, Path(scratch, "base"))
        print(f"{f'{arguments.compiler}, {arguments.jobs} jobs':<28}  setup.py     Bazel   ratio")
        for name, their_cost, our_cost in zip(("cold", "one edit"), theirs, ours, strict=True):
            report(f"{name}, wall s", their_cost.wall, our_cost.wall)
            report(f"{name}, CPU s", their_cost.cpu, our_cost.cpu)
        their_kernels, our_kernels = measure_kernels(folders)
        for name, seconds in their_kernels.items():
            report(f"{name}, CPU ms", seconds * 1000, our_kernels[name] * 1000)


if __name__ == "__main__":
    main()
