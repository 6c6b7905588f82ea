"""A shortage of descriptors is named, and passes."""

import subprocess
import sys

SCRIPT = """
import os, resource, torch_deploy
limits = resource.getrlimit(resource.RLIMIT_NOFILE)
for spare in SPARE:
    in_use = len(os.listdir("/proc/self/fd"))
    resource.setrlimit(resource.RLIMIT_NOFILE, (in_use + spare, limits[1]))
    try:
        with torch_deploy.Pool() as pool:
            pool.submit(exec, SOURCE, {}).result()
    except Exception as error:
        print(repr(error))
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
with torch_deploy.Pool() as pool:
    pool.submit(exec, SOURCE, {}).result()
"""


def errors(spare, source):
    script = f"SPARE, SOURCE = {spare!r}, {source!r}\n{SCRIPT}"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def test_wherever_the_start_runs_short_the_error_says_so_and_a_later_pool_works():
    found = errors(range(-1, 16), "import sqlite3, ssl")
    assert len(found) > 5
    assert [line for line in found if "Too many open files" not in line or "seccomp" in line] == []
