"""Starts servers on loopback, and reads what they log and use."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

PATIENCE = 600
WEIGHTS = "torch_deploy weights"


def wheel_folder(repository):
    (folder,) = Path(os.environ["RUNFILES_DIR"]).glob(f"*{repository}/site")
    return folder


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_refused(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(port))) != 0


def memory_mib(process):
    """The PSS of a process and its descendants, but with the whole of each file of shared weights.

    Those take memory even where no replica has read them, and PSS would miss that.
    """
    total = shared_weights_mib(process)
    for mapping in re.split(r"\n(?=[0-9a-f]+-)", Path(f"/proc/{process}/smaps").read_text()):
        field = "Anonymous" if WEIGHTS in mapping else "Pss"
        total += int(re.search(rf"{field}: +(\d+)", mapping)[1]) / 1024
    return total + sum(map(memory_mib, children_of(process)))


def shared_weights_mib(process):
    """What its files of shared weights hold."""
    sizes = {}
    for descriptor in Path(f"/proc/{process}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if WEIGHTS in os.readlink(descriptor):
                status = descriptor.stat()
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values()) / 2**20


def mapped_weights_mib(process):
    """What its interpreters have mapped of them, all together."""
    lines = Path(f"/proc/{process}/maps").read_text().splitlines()
    spans = (line.split()[0].split("-") for line in lines if WEIGHTS in line)
    return sum(int(last, 16) - int(first, 16) for first, last in spans) / 2**20


def interpreter_count(process):
    """The loader keeps libpython in one file in memory, and in one more for each interpreter."""
    rows = [line.split() for line in Path(f"/proc/{process}/maps").read_text().splitlines()]
    return len({row[4] for row in rows if re.search("memfd:.*libpython", row[-2])}) - 1


class Server:
    """As a context manager, it leaves no process behind, and shows its log after a failure."""

    def __init__(self, command, **options):
        self._log = tempfile.NamedTemporaryFile("ab")  # noqa: SIM115
        self.process = subprocess.Popen(
            command, stdout=self._log, stderr=self._log, start_new_session=True, **options
        )

    def log(self):
        return Path(self._log.name).read_text(errors="replace")

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while True:
            has_ended = self.process.poll() is not None
            if result := condition():
                return result
            assert not has_ended and time.monotonic() < deadline, self.log()[-4000:]
            time.sleep(0.05)

    def wait_for_log(self, pattern, count=1):
        """Returns the match of that number."""
        return self.wait_until(lambda: re.findall(pattern, self.log())[count - 1 :])[0]

    def status(self):
        return self.process.wait(PATIENCE)

    def __enter__(self):
        return self

    def __exit__(self, kind, *exception):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        if kind:
            print(self.log()[-8000:])
        self._log.close()


def children_of(process):
    lists = Path(f"/proc/{process}/task").glob("*/children")
    return [int(child) for each in lists for child in each.read_text().split()]


def is_running(process):
    try:
        return "State:\tZ" not in Path(f"/proc/{process}/status").read_text()
    except OSError:
        return False
