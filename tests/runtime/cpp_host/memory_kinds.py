"""What this process's resident memory consists of, so that a test can say what has stayed."""

import ctypes
import re
from pathlib import Path

_ARENA_SIZE = 64 << 20


def _malloc_totals():
    """The MiB that glibc's arenas have handed out, and those of blocks with a mapping each."""
    libc = ctypes.CDLL(None)
    text, size = ctypes.c_char_p(), ctypes.c_size_t()
    libc.open_memstream.restype = ctypes.c_void_p
    stream = ctypes.c_void_p(libc.open_memstream(ctypes.byref(text), ctypes.byref(size)))
    libc.malloc_info(0, stream)
    libc.fclose(stream)
    totals = text.value.decode().rpartition("</heap>")[2]
    libc.free(text)
    sizes = {
        kind: int(size) / 2**20 for kind, size in re.findall(r'type="(\w+)".* size="(\d+)"', totals)
    }
    return sizes["current"] - sizes["fast"] - sizes["rest"], sizes["mmap"]


def _kind_of(start, name, flags, follows_guard):
    if name == "[heap]" or (not name and "nr" in flags and start % _ARENA_SIZE == 0):
        return "malloc's arenas"
    if name.startswith("/dev/nvidia"):
        return "the GPU driver's mappings"
    if "sh" in flags or name.startswith("/memfd:"):
        return "shared memory and memfds"
    if name.startswith("/"):
        return "libraries' data"
    return "stacks" if follows_guard else "other anonymous pages"


def resident_mib():
    """By kind. Those in brackets are no part of "all": the page cache, and sizes of blocks."""
    kinds, cached, guard_end = {}, 0, None
    mappings = re.findall(
        r"^(\w+)-(\w+) (\S+) \S+ \S+ \d+ *([^\n]*)\n"
        r".*?^Rss: +(\d+).*?^Anonymous: +(\d+).*?^VmFlags:([^\n]*)",
        Path("/proc/self/smaps").read_text(),
        re.MULTILINE | re.DOTALL,
    )
    for first, last, access, name, resident, anonymous, flags in mappings:
        start, end = int(first, 16), int(last, 16)
        kind = _kind_of(start, name, flags.split(), start == guard_end)
        own = int(anonymous if kind == "libraries' data" else resident)
        kinds[kind] = kinds.get(kind, 0) + own / 1024
        cached += (int(resident) - own) / 1024
        guard_end = end if access == "---p" and end - start <= 1 << 16 else None
    in_arenas, mapped = _malloc_totals()
    return {
        "all": sum(kinds.values()),
        **kinds,
        "(files' cached pages)": cached,
        "(blocks in arenas)": in_arenas,
        "(blocks with own mappings)": mapped,
    }
