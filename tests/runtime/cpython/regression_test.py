"""CPython's own regression tests have the same outcomes in an interpreter as in plain Python.

CPYTHON_LIB names the standard library of a CPython that has them, of the configured minor version.
differences.toml accounts for the outcomes that differ.
"""

import fnmatch
import json
import os
import signal
import subprocess
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

HERE = Path(__file__).absolute().parent
HOST = HERE.parent / "interpreter" / "script_host"
DIFFERENCES = tomllib.loads((HERE / "differences.toml").read_text())
SECONDS_FOR_A_TEST = 120

# None of these reaches another machine, or looks one up.
MODULES = """
    threading os signal ctypes importlib subprocess posix multiprocessing_fork concurrent_futures
    asyncio.test_subprocess asyncio.test_unix_events
    asyncio.test_locks asyncio.test_runners asyncio.test_futures asyncio.test_threads
    abc array ast atexit audit base64 binascii bisect builtin bytes bz2 c_locale_coercion call class
    cmath code codecs collections context contextlib copy coroutines cprofile csv dataclasses deque
    descr dict dis doctest enum epoll errno exceptions faulthandler fcntl file fileio float fork1
    fractions frame frozen functools gc generators genericpath getpass gettext glob grp gzip hash
    hashlib heapq hmac import inspect int iter json linecache list locale marshal math
    memoryview mmap module openpty operator pathlib pickle pkg pkgutil platform poll popen posixpath
    pty pwd py_compile pyexpat queue re resource runpy sched select shutil site stat struct
    sys sys_setprofile sys_settrace sysconfig tempfile thread threading_local threadsignals time
    traceback types typing unicode unicodedata utf8_mode wait3 wait4 warnings weakref xml_etree_c
    zipimport zlib zoneinfo
"""


@pytest.fixture(scope="module")
def imports(tmp_path_factory):
    """A folder with the tests, and with the native modules for tests, which no payload has."""
    if "CPYTHON_LIB" not in os.environ:
        pytest.fail("Set CPYTHON_LIB to a folder such as /usr/lib/python3.11, with test/ in it.")
    library, folder = Path(os.environ["CPYTHON_LIB"]), tmp_path_factory.mktemp("imports")
    (folder / "test").symlink_to(library / "test")
    (folder / "ctypes_parts").mkdir()
    (folder / "ctypes_parts" / "test").symlink_to(library / "ctypes" / "test")
    for native in (Path(os.__file__).resolve().parent / "lib-dynload").iterdir():
        if "test" in native.name or "xx" in native.name:
            (folder / native.name).symlink_to(native)
    return folder


def run_until_silent(command, log, **options):
    with (log.parent / "output").open("a") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
        )
    size = None
    while size != (size := log.stat().st_size):
        try:
            return process.wait(SECONDS_FOR_A_TEST)
        except subprocess.TimeoutExpired:
            pass
    os.killpg(process.pid, signal.SIGKILL)
    return process.wait()


def outcomes(command, module, imports, folder):
    """The outcome and its details, by test."""
    log = folder / "log"
    log.touch()
    environment = {
        **os.environ,
        "LC_ALL": "C.UTF-8",
        "PYTHONPATH": str(imports),
        "REGRESSION_LOG": str(log),
        "REGRESSION_MODULE": f"test.test_{module}",
    }
    found = {}
    while "end" not in found:
        count = len(found)
        run_until_silent(command, log, env=environment, cwd=folder, start_new_session=True)
        found = {name: rest for name, *rest in map(json.loads, log.read_text().splitlines())}
        assert len(found) > count, (folder / "output").read_text()
    del found["end"]
    return found


@pytest.fixture(scope="module")
def runs(request, imports, tmp_path_factory):
    """Many tests mostly sleep, so several modules run at once."""
    source = (HERE / "run_module.py").read_text()
    commands = [[f"{HOST}.context.cpu.python", "-c", source], [HOST, "1", source]]
    with ThreadPoolExecutor(3) as threads:
        yield {
            module: [
                threads.submit(outcomes, command, module, imports, tmp_path_factory.mktemp(module))
                for command in commands
            ]
            for module in (item.callspec.params["module"] for item in request.session.items)
        }


@pytest.fixture(scope="module")
def tally():
    counts = Counter()
    yield counts
    print("", *(f"{count:6} {kind}" for kind, count in counts.most_common()), sep="\n")


def account_for(name):
    for kind, difference in DIFFERENCES.items():
        if any(fnmatch.fnmatch(name, f"*.{pattern}") for pattern in difference["tests"]):
            return kind
    return None


@pytest.mark.parametrize("module", MODULES.split())
def test_outcomes_are_those_of_plain_python(module, runs, tally):
    plain, embedded = (run.result() for run in runs[module])
    assert any(outcome == "passed" for outcome, _ in plain.values()), plain
    unexplained = []
    for name, (expected, _) in plain.items():
        outcome, details = embedded.get(name, ["absent", ""])
        if outcome == expected:
            tally[f"{outcome} in both"] += 1
        elif kind := account_for(name):
            tally[kind] += 1
        else:
            unexplained.append(f"{name}: {outcome}, and {expected} in plain Python\n{details}")
    if unexplained:
        pytest.fail("\n".join(unexplained), pytrace=False)
