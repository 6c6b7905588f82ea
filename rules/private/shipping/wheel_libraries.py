"""Makes native files work where pip puts them, beside torch and without Bazel's folders."""

import os
import re
from pathlib import Path
from typing import TypedDict

from debug_symbols import DebugSymbols
from library_edits import with_names, with_search_path, without_output_folder
from library_graph import Library, by_name, connect
from linked_file import Linked, as_linked
from manylinux import check_platform
from setup_error import SetupError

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
    # Those of torch and of the wheels that it needs, as places.
    torch_libraries: list[str]


def _library(place: str, path: Path, linking: Linking, debug: DebugSymbols) -> Library | None:
    linked = as_linked(path.read_bytes())
    if linked and str(path) in linking["generated"]:
        linked = Linked(without_output_folder(Linked(debug.for_wheel(path))))
    return Library(place, path, linked) if linked else None


def _is_of_the_build(entry: str, linking: Linking) -> bool:
    is_local = any(map(Path(entry).is_relative_to, linking["local_folders"]))
    return is_local or bool(BAZEL_FOLDERS.search(entry))


class _Relinker:
    """Gives each library a search path to the ones that it needs, and names that mean only them."""

    def __init__(self, libraries: list[Library], linking: Linking) -> None:
        self._linking = linking
        self._torch = {
            Path(each).name: str(Path(each).parent) for each in linking["torch_libraries"]
        }
        self._contents: dict[Library, bytes] = {}
        # The folders that a library has no room for, and so leaves to those that load it.
        self._borrowed: dict[Library, list[str]] = {}
        self._needed = [(name, need) for each in libraries for name, need in each.needs.items()]
        self._identities: dict[str, set[str]] = {}
        for name, library in self._needed + [(Path(each.place).name, each) for each in libraries]:
            self._identities.setdefault(name, set()).add(library.identity())

    def files(self, own: list[Library]) -> dict[str, bytes]:
        files = {library.place: self._relinked(library) for library in own}
        for name, library in self._needed:
            unique = self._unique_name(name, library)
            if unique != name or not library.place:
                contents = self._renamed(
                    library, self._relinked(library), {name: unique}, "DT_SONAME"
                )
                files[os.path.normpath(f"{self._folder(library)}/{unique}")] = contents
        return files

    def _folder(self, library: Library) -> str:
        return str(Path(library.place).parent) if library.place else self._linking["folder"]

    def _unique_name(self, name: str, library: Library) -> str:
        """ld.so loads one library of a name, whichever folder the next is looked for in."""
        if len(self._identities[name]) == 1:
            return name
        stem, dot, rest = name.partition(".so")
        return stem[:-8] + library.identity()[: len(stem[-8:].encode())] + dot + rest

    def _renamed(self, library: Library, contents: bytes, names: dict[str, str], tag: str) -> bytes:
        changed = {old: new for old, new in names.items() if old != new}
        renamed = with_names(Linked(contents), changed, tag)
        if renamed is None:
            raise SetupError(
                f"The wheel would have different libraries named {min(changed)}, and"
                f" {library.place or library.source} cannot be made to tell them apart. Rename one."
            )
        return renamed

    def _relinked(self, library: Library) -> bytes:
        if library not in self._contents:
            # Libraries may need each other.
            self._contents[library] = b""
            for need in library.needs.values():
                self._relinked(need)
            names = {name: self._unique_name(name, need) for name, need in library.needs.items()}
            contents = self._with_search_path(library, is_renaming=[*names] != [*names.values()])
            self._contents[library] = self._renamed(library, contents, names, "DT_NEEDED")
        return self._contents[library]

    def _with_search_path(self, library: Library, is_renaming: bool) -> bytes:
        linked, here = library.linked, self._folder(library)
        lent = [
            folder for need in library.needs.values() for folder in self._borrowed.get(need, [])
        ]
        of_wheel = [*map(self._folder, library.needs.values()), *lent]
        of_torch = [self._torch.get(name) for name in linked.needed() if name not in library.needs]
        kept = [each for each in linked.search_path() if not _is_of_the_build(each, self._linking)]
        searched = [os.path.normpath(each.replace("$ORIGIN", here)) for each in kept]
        wanted = [each for each in dict.fromkeys([*of_wheel, *of_torch]) if each]
        missing = [each for each in wanted if each not in searched]
        added = [f"$ORIGIN/{os.path.relpath(each, here)}".removesuffix("/.") for each in missing]
        if edited := with_search_path(linked, added + kept, is_inherited=bool(lent)):
            return edited

        self._borrowed[library] = missing
        is_needed = any(need is library for _, need in self._needed)
        # One that names none of Bazel's folders finds what it needs as it always did.
        is_lost = is_renaming and not is_needed and bool({*missing} & {*of_wheel})
        is_lost |= bool(library.place) and kept != linked.search_path()
        edited = with_search_path(linked, kept, is_inherited=is_needed or bool(lent))
        if is_lost or not edited:
            raise SetupError(
                f"{library.place or library.source} has no room for the RUNPATH"
                f" {':'.join(added + kept)}, which it needs in the wheel."
                " Link it with that as its -rpath."
            )
        return edited


def installable(
    files: dict[str, Path], linking: Linking, platform: str, debug: DebugSymbols
) -> dict[str, bytes]:
    """The contents of each place, with the libraries that they need."""
    of_torch = {Path(each).name for each in linking["torch_libraries"]}
    own = [each for place, path in files.items() if (each := _library(place, path, linking, debug))]
    carriable = [_library("", Path(path), linking, debug) for path in linking["carriable"]]
    named = by_name(own, [each for each in carriable if each])
    named = {name: each for name, each in named.items() if each[0].place or name not in of_torch}
    connect(own, named)
    libraries = list(dict.fromkeys(each for library in own for each in library.closure()))

    if platform == "any" and own:
        raise SetupError(
            f"{min(each.place for each in own)} is native code, so the wheel needs a platform tag."
            ' Set `platform_tag`, to "linux_x86_64" for example.'
        )
    if platform != "any":
        linked = {each.place or str(each.source): each.linked for each in libraries}
        check_platform(platform, linked, of_torch | named.keys())
    relinked = _Relinker(libraries, linking).files(own)
    return {place: path.read_bytes() for place, path in files.items()} | relinked
