"""Makes native files work where pip puts them, beside torch and without Bazel's folders."""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import TypedDict

from manylinux import check_platform
from setup_error import SetupError
from shipped_files import Linked, as_linked


class Linking(TypedDict):
    # Shared libraries that the wheel carries if it needs them, and their folder in it.
    carriable: list[str]
    folder: str
    # The files that this build made. Others keep their debug information.
    generated: list[str]
    # Folders that only the building machine has.
    local_folders: list[str]
    objcopy: str
    # Those of torch and of the wheels that it needs, below site-packages.
    torch_libraries: list[str]


def _stripped(path: Path, objcopy: str) -> bytes:
    """Debug information names Bazel's folders."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([objcopy, "--strip-debug", path, folder + "/stripped"], check=True)
        return Path(folder, "stripped").read_bytes()


def _read(path: Path, linking: Linking) -> tuple[bytes, Linked | None]:
    contents = path.read_bytes()
    if as_linked(contents) and str(path) in linking["generated"]:
        contents = _stripped(path, linking["objcopy"])
    return contents, as_linked(contents)


def _search_path(
    place: str, library: Linked, known: dict[str, str], folders: set[str], local: list[str]
) -> list[str]:
    origin = os.path.dirname(place)

    def still_holds(entry: str) -> bool:
        if entry.startswith("$ORIGIN"):
            return os.path.normpath(entry.replace("$ORIGIN", origin or ".")) in folders
        return entry.startswith("/") and not any(map(Path(entry).is_relative_to, local))

    wanted = [os.path.dirname(known[name]) for name in library.needed() if name in known]
    relative = [os.path.relpath("/" + folder, "/" + origin) for folder in wanted]
    entries = [f"$ORIGIN/{folder}".removesuffix("/.") for folder in relative]
    return list(dict.fromkeys([*entries, *filter(still_holds, library.search_path())]))


def installable(files: dict[str, Path], linking: Linking, platform: str) -> dict[str, bytes]:
    """The contents of each place below site-packages, with the libraries that they need."""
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
    folders = {str(folder) for place in contents for folder in Path(place).parents}
    for place, library in libraries.items():
        search_path = _search_path(place, library, known, folders, linking["local_folders"])
        edited = library.with_search_path(search_path)
        # A library with no RUNPATH was only ever found because another had loaded what it needs.
        if edited is None and library.search_path():
            raise SetupError(
                f"{place} has no room for the RUNPATH {':'.join(search_path)}, which it needs in"
                " the wheel. Link it with that as its -rpath."
            )
        contents[place] = edited or contents[place]
    return contents
