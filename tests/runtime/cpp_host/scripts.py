"""Runs Python source in the interpreters of script_host.cc."""

import subprocess
import textwrap
from pathlib import Path

HERE = Path(__file__).absolute().parent
HOST = HERE / "script_host"


def run(source, interpreters=1, ending="", program=HOST, wrapper=(), **options):
    command = [*wrapper, program, str(interpreters), textwrap.dedent(source), ending]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, **options)


def output(source, interpreters=1, ending="", **options):
    result = run(source, interpreters, ending, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout
