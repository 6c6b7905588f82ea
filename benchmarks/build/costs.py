"""Runs commands, and measures them."""

import json
import resource
import subprocess
import sys
import time
from dataclasses import astuple, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Cost:
    wall: float = 0
    cpu: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.wall + other.wall, self.cpu + other.cpu)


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


def report(name: str, theirs: float, ours: float) -> None:
    print(f"{name}: setup.py {theirs:.1f}, Bazel {ours:.1f}, ratio {ours / theirs:.2f}", flush=True)


def compare(name: str, theirs: Cost, ours: Cost) -> None:
    report(f"{name}, wall s", theirs.wall, ours.wall)
    report(f"{name}, CPU s", theirs.cpu, ours.cpu)


def record(folder: Path, side: str, step: str, cost: Cost) -> None:
    """Keeps the cost in the folder, and compares it if the other side's is there too."""
    print(f"{step}, {side}: {cost.wall:.1f} wall s, {cost.cpu:.1f} CPU s", flush=True)
    file = folder / f"{step}.json"
    costs = (json.loads(file.read_text()) if file.exists() else {}) | {side: astuple(cost)}
    file.write_text(json.dumps(costs))
    if len(costs) == 2:
        compare(step, Cost(*costs["setup.py"]), Cost(*costs["Bazel"]))
