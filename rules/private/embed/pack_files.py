"""Packs files for a payload, with a .pyc for each module and no debug information in libraries.

A pack is a header (magic, size, file count), an entry for each file (offset and size of its name
and of its contents), the names, and the contents. Numbers have 64 bits, little-endian.
interpreter/host/payload/payload.cc reads it.
"""

import argparse
import importlib.util
import marshal
import struct
import subprocess
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

from setup_error import SetupError, run_main

HEADER = struct.Struct("<8s2Q")
ENTRY = struct.Struct("<4Q")
ALIGNMENT = 16  # enough for the tables of a library
UNCHECKED_HASH_PYC = struct.pack("<I", 1)


def compile_module(name: str, path: Path, source: bytes) -> bytes:
    try:
        with warnings.catch_warnings(action="ignore"):
            code = compile(source, name, "exec", dont_inherit=True)
    except SyntaxError as error:
        place = f"{path}:{error.lineno}" if error.lineno else path
        raise SetupError(f"{place}: {type(error).__name__}: {error.msg}") from None
    header = importlib.util.MAGIC_NUMBER + UNCHECKED_HASH_PYC + importlib.util.source_hash(source)
    return header + marshal.dumps(code)


def without_debug_information(library: Path, objcopy: str) -> bytes:
    with tempfile.NamedTemporaryFile() as stripped:
        subprocess.run([objcopy, "--strip-debug", library, stripped.name], check=True)
        return Path(stripped.name).read_bytes()


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % ALIGNMENT)


def pack(files: dict[str, bytes]) -> bytes:
    names = padded("".join(files).encode())
    entries_size = HEADER.size + len(files) * ENTRY.size
    name_offset = entries_size + -entries_size % ALIGNMENT
    contents_offset = name_offset + len(names)
    entries = []
    for name, contents in files.items():
        entries.append(ENTRY.pack(name_offset, len(name.encode()), contents_offset, len(contents)))
        name_offset += len(name.encode())
        contents_offset += len(padded(contents))
    table = padded(HEADER.pack(b"TDFILES1", contents_offset, len(files)) + b"".join(entries))
    return b"".join([table, names, *map(padded, files.values())])


def _files_below(name: str, path: Path, above: tuple[Path, ...]) -> Iterator[tuple[str, Path]]:
    if not path.exists():
        raise SetupError(f"{path} is a link that leads to nothing. Correct it, or remove it.")
    if not path.is_dir():
        yield name, path
        return
    if path.resolve() in above:
        raise SetupError(f"{path} is a link to a folder that holds it. Remove the link.")
    for child in path.iterdir():
        yield from _files_below(f"{name}/{child.name}", child, (*above, path.resolve()))


def expand_folders(pairs: list[list[str]]) -> Iterator[tuple[str, Path]]:
    """An input may be a whole folder. What its links lead to counts as part of it."""
    for name, path in pairs:
        yield from _files_below(name, Path(path), ())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, fromfile_prefix_chars="@")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--objcopy", help="strips the libraries")
    parser.add_argument("--file", nargs=2, action="append", default=[], metavar=("NAME", "PATH"))
    arguments = parser.parse_args()
    files = {}
    for name, path in sorted(expand_folders(arguments.file)):
        files[name] = path.read_bytes()
        if name.endswith(".py"):
            files[importlib.util.cache_from_source(name)] = compile_module(name, path, files[name])
        elif arguments.objcopy and files[name].startswith(b"\x7fELF"):
            files[name] = without_debug_information(path, arguments.objcopy)
    arguments.output.write_bytes(pack(files))


if __name__ == "__main__":
    run_main(main)
