"""The checkout that a test was started from. Such a test is `local`, and is never cached."""

import os
import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]


def files(*patterns):
    """Those that git would commit."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", *patterns]
    names = map(os.fsdecode, subprocess.check_output(command, cwd=CHECKOUT).split(b"\0"))
    return [CHECKOUT / name for name in names if (CHECKOUT / name).is_file()]
