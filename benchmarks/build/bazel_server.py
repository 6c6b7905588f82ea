"""For a program that Bazel runs, and that runs another Bazel."""

import os
from pathlib import Path


def users_environment() -> dict[str, str]:
    """Bazel behaves differently inside a test, and would find this program's own packages."""
    foreign = ("TEST_", "PYTHON", "RUNFILES_", "RULES_PYTORCH_LAUNCH_", "XML_OUTPUT_FILE")
    return {name: value for name, value in os.environ.items() if not name.startswith(foreign)}


def cpu_seconds(output_base: Path) -> float:
    """Of the server, and of every action that it has run."""
    pid = output_base / "server/server.pid.txt"
    if not pid.exists():
        return 0
    fields = Path("/proc", pid.read_text().strip(), "stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
