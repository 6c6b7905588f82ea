"""Gives each package of a wheel the name by which the wheel's sources import it.

With the folder `team` on the path, Bazel has team/common both as `common` and as `team.common`.
"""

import ast
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypedDict

from setup_error import SetupError


class Ambiguous(TypedDict):
    """A package, a module or data, right below an import folder. Its names are paths."""

    # The name that it has so far, and whether its target asked for that one.
    chosen: str
    is_declared: bool
    # What follows the name in each of its files' places.
    files: list[str]
    folder: str
    names: list[str]


def _imported_by(source: Path) -> Iterator[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source.read_bytes())
    except (SyntaxError, ValueError):
        return  # A template, say. It imports nothing.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _with_packages(modules: Iterable[str]) -> set[str]:
    """Returns their paths, and those of the packages above them."""
    split = (module.split(".") for module in modules)
    return {"/".join(parts[:end]) for parts in split for end in range(1, len(parts) + 1)}


def _has_code(each: Ambiguous) -> bool:
    return any((each["chosen"] + rest).endswith((".py", ".so")) for rest in each["files"])


def _names(each: Ambiguous, imported: set[str]) -> list[str]:
    used = [name for name in each["names"] if name.removesuffix(".py") in imported]
    return [each["chosen"]] * (each["is_declared"] or not used) + used


def as_imported(
    files: dict[str, Path], site: str, ambiguous: list[Ambiguous], entry_points: Iterable[str]
) -> dict[str, Path]:
    """Returns the files by their new places. A package that is imported by two names has both."""
    if not any(map(_has_code, ambiguous)):
        return files
    sources = [path for place, path in files.items() if place.endswith(".py")]
    modules = [line.partition("=")[2].partition(":")[0].strip() for line in entry_points]
    imported = _with_packages(
        [*modules, *(name for each in sources for name in _imported_by(each))]
    )

    # Code finds the data beside it by a relative path, so that goes wherever the code goes.
    depths: dict[str, set[int]] = {}
    for each in filter(_has_code, ambiguous):
        found = {name.count("/") for name in _names(each, imported)} - {each["chosen"].count("/")}
        depths.setdefault(each["folder"], set()).update(found)

    moved, kept = [], dict(files)
    for each in ambiguous:
        if _has_code(each):
            names = _names(each, imported)
        else:
            beside = depths.get(each["folder"], set())
            names = [each["chosen"], *(name for name in each["names"] if name.count("/") in beside)]
        for rest in each["files"]:
            # python_only has left some out.
            if path := files.get(place := f"{site}/{each['chosen']}{rest}"):
                kept.pop(place, None)
                moved += [(f"{site}/{name}{rest}", path) for name in names]
    for place, path in moved:
        if kept.setdefault(place, path) != path:
            raise SetupError(
                f"{kept[place]} and {path} would both be {place.removeprefix(site + '/')} in the"
                " wheel. Leave one out, or move it."
            )
    return kept
