"""Shows how far a build has come, because pip and uv hide a back end's output."""

import contextlib
import os
import re
import shutil
import subprocess
import sys

# Bazel's lines such as "[12 / 340] Compiling pool.cc", and those of tools/bazel.
PROGRESS = re.compile(rb"\[[\d,]+ / [\d,]+\]|(Installing|Loading|Analyzing)\b")
CLEAR_LINE = b"\r\x1b[K"


def show(text: bytes) -> None:
    """Replaces the terminal's last line, if the process has a terminal."""
    with contextlib.suppress(OSError), open("/dev/tty", "wb", buffering=0) as terminal:
        size = os.get_terminal_size(terminal.fileno())
        width = size.columns or shutil.get_terminal_size().columns
        terminal.write(CLEAR_LINE + text[: width - 1])


def run_with_progress(command: list[str], environment: dict[str, str]) -> int:
    """Returns the command's exit status. All its output also goes to our standard error."""
    if sys.stderr.isatty():
        return subprocess.run(command, env=environment, check=False).returncode
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE) as process:
        for line in process.stderr or []:
            sys.stderr.buffer.write(line)
            sys.stderr.flush()
            if PROGRESS.match(line):
                show(b"  " + line.strip() + b" ")
    show(b"")
    return process.returncode
