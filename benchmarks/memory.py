"""What processes use of the host's memory and the GPU's, in MiB."""

import subprocess
from pathlib import Path


def proc_field_mib(path: str, field: str) -> float:
    words = Path(path).read_text().split()
    return int(words[words.index(f"{field}:") + 1]) / 1024


def anonymous_mib(process: int) -> float:
    """A process's and its descendants' share of the pages that belong to no file."""
    lists = Path(f"/proc/{process}/task").glob("*/children")
    children = [int(child) for each in lists for child in each.read_text().split()]
    own = proc_field_mib(f"/proc/{process}/smaps_rollup", "Pss_Anon")
    return own + sum(map(anonymous_mib, children))


def shared_mib() -> float:
    """The whole machine's shared memory. A process's own counts miss most pages of its memfds."""
    return proc_field_mib("/proc/meminfo", "Shmem")


def gpu_mib() -> float:
    """All that is in use on the first GPU, CUDA contexts included."""
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return float(subprocess.check_output(query, text=True))
