"""What this process's resident memory consists of, so that a test can say what has stayed."""

import ctypes
import mmap
import re
from pathlib import Path

_ARENA_SIZE = 64 << 20


def _field_kib(path, name):
    return int(re.search(rf"^{name}:\s+(\d+)", Path(path).read_text(), re.MULTILINE)[1])


def smallest_resident_kib():
    """What one byte in use adds. Where that is a huge page, so does each small block that stays."""
    count, distance = 64, 4 << 20
    with mmap.mmap(-1, count * distance, mmap.MAP_PRIVATE) as memory:
        before = _field_kib("/proc/self/status", "VmRSS")
        memory[::distance] = bytes(count)
        return (_field_kib("/proc/self/status", "VmRSS") - before) / count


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


def _kind_of(start, name, flags, guard_end, arena_end):
    if name == "[heap]" or (not name and start < arena_end):
        return "malloc's arenas"
    if name.startswith("/dev/nvidia"):
        return "the GPU driver's mappings"
    if "sh" in flags or name.startswith("/memfd:"):
        return "shared memory and memfds"
    if name.startswith("/"):
        return "libraries' data"
    return "stacks" if start == guard_end else "other anonymous pages"


def resident_mib():
    """By kind. Those in brackets are other measures, and no part of "all"."""
    kinds, cached, guard_end, arena_end = {}, 0, None, 0
    mappings = re.findall(
        r"^(\w+)-(\w+) (\S+) \S+ \S+ \d+ *([^\n]*)\n"
        r".*?^Rss: +(\d+).*?^Anonymous: +(\d+).*?^VmFlags:([^\n]*)",
        Path("/proc/self/smaps").read_text(),
        re.MULTILINE | re.DOTALL,
    )
    for first, last, access, name, resident, anonymous, flags in mappings:
        start, end = int(first, 16), int(last, 16)
        if start % _ARENA_SIZE == 0 and access == "rw-p" and not name:
            arena_end = start + _ARENA_SIZE
        kind = _kind_of(start, name, flags.split(), guard_end, arena_end)
        own = int(anonymous if kind == "libraries' data" else resident)
        kinds[kind] = kinds.get(kind, 0) + own / 1024
        cached += (int(resident) - own) / 1024
        guard_end = end if access == "---p" and end - start <= 1 << 16 else None
    in_arenas, mapped = _malloc_totals()
    return {
        "all": sum(kinds.values()),
        **kinds,
        "(files' cached pages)": cached,
        "(the machine's anonymous pages)": _field_kib("/proc/meminfo", "AnonPages") / 1024,
        "(blocks in arenas)": in_arenas,
        "(blocks with own mappings)": mapped,
    }
