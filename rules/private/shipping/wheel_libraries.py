"""Makes native files work where pip puts them, beside torch and without Bazel's folders."""

import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import TypedDict

from manylinux import check_platform
from setup_error import SetupError
from shipped_files import Linked, as_linked

BAZEL_FOLDERS = re.compile(r"(^|/)(_solib_[^/]*|pytorch_packages|[^/]*\.runfiles|bazel-out)(/|$)")


class Linking(TypedDict):
    """Places count from the prefix of the environment that the wheel is installed in."""

    # Shared libraries that the wheel carries if it needs them, and their folder in it.
    carriable: list[str]
    folder: str
    # The files that this build made. Others keep their debug information.
    generated: list[str]
    # Folders that only the building machine has.
    local_folders: list[str]
    objcopy: str
    # Those of torch and of the wheels that it needs, as places.
    torch_libraries: list[str]


def _stripped(path: Path, objcopy: str) -> bytes:
    """Debug information names Bazel's folders."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([objcopy, "--strip-debug", path, folder + "/stripped"], check=True)
        return Path(folder, "stripped").read_bytes()


def _read(path: Path, linking: Linking) -> tuple[bytes, Linked | None]:
    contents = path.read_bytes()
    if as_linked(contents) and str(path) in linking["generated"]:
        contents = Linked(_stripped(path, linking["objcopy"])).without_output_folder()
    return contents, as_linked(contents)


def _is_of_the_build(entry: str, linking: Linking) -> bool:
    is_local = any(map(Path(entry).is_relative_to, linking["local_folders"]))
    return is_local or bool(BAZEL_FOLDERS.search(entry))


def _with_search_path(
    place: str, library: Linked, known: dict[str, str], linking: Linking
) -> bytes | None:
    """None if the file can stay as it is."""
    wanted = [os.path.dirname(known[name]) or "." for name in library.needed() if name in known]
    relative = [os.path.relpath(folder, os.path.dirname(place) or ".") for folder in wanted]
    kept = [entry for entry in library.search_path() if not _is_of_the_build(entry, linking)]
    entries = [*(f"$ORIGIN/{folder}".removesuffix("/.") for folder in relative), *kept]
    edited = library.with_search_path(list(dict.fromkeys(entries)))
    # One that names none of Bazel's folders finds what it needs as it always did.
    if edited is None and kept != library.search_path():
        raise SetupError(
            f"{place} has no room for the RUNPATH {':'.join(entries)}, which it needs in the wheel."
            " Link it with that as its -rpath."
        )
    return edited


def installable(files: dict[str, Path], linking: Linking, platform: str) -> dict[str, bytes]:
    """The contents of each place, with the libraries that they need."""
    known = {os.path.basename(p): p for p in [*linking["torch_libraries"], *files]}
    carriable: dict[str | None, Path] = {}
    for path in map(Path, linking["carriable"]):
        library = as_linked(path.read_bytes())
        carriable |= dict.fromkeys([path.name, library.soname() if library else None], path)

    contents, libraries = {}, {}
    pending = list(files.items())
    while pending:
        place, path = pending.pop()
        contents[place], library = _read(path, linking)
        if library:
            libraries[place] = library
        for name in library.needed() if library else []:
            if name in carriable and name not in known:
                known[name] = f"{linking['folder']}/{name}"
                pending.append((known[name], carriable[name]))

    if platform == "any" and libraries:
        raise SetupError(
            f"{min(libraries)} is native code, which its name does not show."
            ' Set `platform_tag`, to "linux_x86_64" for example.'
        )
    if platform != "any":
        check_platform(platform, libraries, known.keys())
    for place, library in libraries.items():
        contents[place] = _with_search_path(place, library, known, linking) or contents[place]
    return contents
