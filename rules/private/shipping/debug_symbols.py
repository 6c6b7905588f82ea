"""What becomes of the debug information of a wheel's libraries."""

import hashlib
import io
import subprocess
import sys
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile
from linked_file import as_linked


def _section(contents: bytes, name: str) -> bytes:
    section = ELFFile(io.BytesIO(contents)).get_section_by_name(name)
    return section.data() if section else b""


class DebugSymbols:
    """`mode` is "drop", "keep" or "separate"."""

    def __init__(self, mode: str, objcopy: str) -> None:
        self._mode, self._objcopy = mode, objcopy
        # The separate files, by the name that their library's .gnu_debuglink has.
        self._separated: dict[str, bytes] = {}

    def for_wheel(self, library: Path) -> bytes:
        """Returns the contents of a library that this build has made."""
        contents = library.read_bytes()
        if self._mode == "keep":
            return contents
        with tempfile.TemporaryDirectory() as folder:
            options, stripped = ["--strip-debug"], Path(folder, "stripped")
            if self._mode == "separate":
                # Different libraries of one name may end up in one folder.
                digest = hashlib.sha256(contents).hexdigest()[:8]
                symbols = Path(folder, f"{library.name}.{digest}.debug")
                subprocess.run([self._objcopy, "--only-keep-debug", library, symbols], check=True)
                self._separated[symbols.name] = symbols.read_bytes()
                options.append(f"--add-gnu-debuglink={symbols}")
            subprocess.run([self._objcopy, *options, library, stripped], check=True)
            return stripped.read_bytes()

    def finish(self, files: dict[str, bytes], folder: Path) -> None:
        """Writes each separate file into the folder, at the place of its library in the wheel."""
        if self._mode == "drop":
            return
        libraries = {name: contents for name, contents in files.items() if as_linked(contents)}
        for name, contents in libraries.items():
            link = _section(contents, ".gnu_debuglink").partition(b"\0")[0].decode()
            if link in self._separated:
                path = (folder / name).with_name(link)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(self._separated[link])
        with_symbols = [*libraries.values(), *self._separated.values()]
        if libraries and not any(_section(each, ".debug_info") for each in with_symbols):
            print(
                "debug_symbols is set, but no library of the wheel has debug information."
                " Build with --copt=-g, or with -c dbg.",
                file=sys.stderr,
            )
