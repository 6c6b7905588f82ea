"""Finds which file each DT_NEEDED entry of a wheel's libraries means."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from linked_file import Linked
from setup_error import SetupError


@dataclass(eq=False)
class Library:
    """`place` is "" for one that the wheel carries only if another needs it."""

    place: str
    source: Path
    linked: Linked
    needs: dict[str, "Library"] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.digest = hashlib.sha256(self.source.read_bytes()).digest()
        # Where it lies in the wheel, and where it lay in the build.
        self.folders = [str(Path(each).parent) for each in (self.place, self.source) if each]

    def searched_folders(self) -> list[str]:
        entries = self.linked.search_path()
        return [os.path.normpath(e.replace("$ORIGIN", f)) for f in self.folders for e in entries]

    def closure(self) -> list["Library"]:
        found = [self]
        for library in found:
            found += [each for each in library.needs.values() if each not in found]
        return found

    def identity(self) -> str:
        """Two copies of a library are the same only if all that they load is."""
        return hashlib.sha256(b"".join(each.digest for each in self.closure())).hexdigest()


def by_name(own: list[Library], carriable: list[Library]) -> dict[str, list[Library]]:
    named: dict[str, list[Library]] = {}
    for library in own:
        named.setdefault(os.path.basename(library.place), []).append(library)
    for library in carriable:
        for name in {library.source.name, library.linked.soname() or library.source.name}:
            twins = [
                e for e in named.setdefault(name, []) if e.place and e.digest == library.digest
            ]
            if twins:
                twins[0].folders += library.folders
            else:
                named[name].append(library)
    return named


def _choose(name: str, candidates: list[Library], loaders: list[Library]) -> Library:
    """The one on the search path of a loader, the last first, or else the nearest to the first."""
    for folder in [folder for each in reversed(loaders) for folder in each.searched_folders()]:
        if found := [each for each in candidates if folder in each.folders]:
            return found[0]

    def nearness(library: Library) -> int:
        return len(os.path.commonpath([loaders[0].place, library.place])) if library.place else -1

    nearest = [each for each in candidates if nearness(each) == max(map(nearness, candidates))]
    if len({each.digest for each in nearest}) > 1:
        choices = " or ".join(sorted(each.place or str(each.source) for each in nearest))
        raise SetupError(
            f"{loaders[0].place} needs {name}, which could be {choices}. Link it with an -rpath"
            " to the one that it needs, or leave one out."
        )
    return nearest[0]


def connect(own: list[Library], named: dict[str, list[Library]]) -> None:
    """Fills in the `needs` of these libraries, and of all that they load."""
    visited = set()

    def visit(library: Library, loaders: list[Library]) -> None:
        if library not in visited:
            visited.add(library)
            for name in filter(named.__contains__, library.linked.needed()):
                library.needs[name] = _choose(name, named[name], [*loaders, library])
                visit(library.needs[name], [*loaders, library])

    # One that another needs comes through that one, whose search path may decide for it.
    needed = {name for each in named.values() for lib in each for name in lib.linked.needed()}
    for library in sorted(own, key=lambda each: os.path.basename(each.place) in needed):
        visit(library, [])
