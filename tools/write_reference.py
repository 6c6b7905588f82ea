#!/usr/bin/env python3
"""Writes docs/reference from the docstrings and comments of all that is public."""

import re
import sys
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).resolve().parent / "reference"))

import cpp_docs  # noqa: E402
import python_docs  # noqa: E402
import starlark_docs  # noqa: E402
from entries import Entry, Undocumented, described  # noqa: E402

NOTE = "`tools/write_reference.py` writes this page from the source."
PUBLIC_PACKAGES = ["rules/config", "rules/platforms", "rules/toolchains", "interpreter"]


def _linked(text: str) -> str:
    return re.sub(r"\bdocs/([\w/-]+\.md)", r"[\1](../\1)", text)


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def _section(entry: Entry) -> Iterator[str]:
    kind = f"{entry.kind[:1].upper()}{entry.kind[1:]}. " if entry.kind else ""
    name = entry.name.replace("*", "\\*")
    yield f"### {name}\n\n{kind}{_linked(described(entry).doc)}\n"
    if not entry.members:
        return
    rows = [["name", "type and default", "meaning"], ["---"] * 3]
    for (form, doc), alike in groupby(entry.members, lambda each: (each.form, each.doc)):
        rows.append(["<br>".join(f"`{each.name}`" for each in alike), form, _linked(doc)])
    step = 1 if any(each.form for each in entry.members) else 2
    yield "".join(_row(row[::step]) + "\n" for row in rows)


def _page(title: str, introduction: str, groups: dict[str, Iterable[Entry]]) -> str:
    parts = [f"# {title}\n\n{introduction}\n{NOTE}\n"]
    for heading, entries in groups.items():
        parts += [f"## {heading}\n"] * bool(heading)
        parts += [part for entry in entries for part in _section(entry)]
    return "\n".join(parts)


def rules(root: Path) -> str:
    groups: dict[str, Iterable[Entry]] = {
        f"@rules_pytorch//rules:{path.name}": starlark_docs.exports(root, path)
        for path in sorted((root / "rules").glob("*.bzl"))
    }
    common = "Rules take Bazel's common attributes too, such as `name`, `tags` and `visibility`."
    return _page("Rules", common, groups)


def targets(root: Path) -> str:
    packages = []
    for package in PUBLIC_PACKAGES:
        path = root / package / "BUILD.bazel"
        members = list(starlark_docs.targets(root, path))
        doc = starlark_docs.summary(root, path)
        packages.append(Entry(f"@rules_pytorch//{package}", "", doc, members))
    others = "[Your workspace](../workspace/setup.md#depend-on-torch) lists `@pytorch`'s targets."
    return _page("Flags and targets", others, {"": packages})


def python(root: Path) -> str:
    host, wire = root / "interpreter/python", root / "interpreter/wire"
    groups: dict[str, Iterable[Entry]] = {
        "torch_deploy": python_docs.exports(host / "torch_deploy/__init__.py", [host, wire]),
        "torch_variants": python_docs.exports(root / "rules/runtime/torch_variants.py", []),
    }
    return _page("Python API", "[Serving from Python](../serving/python.md) is the guide.", groups)


def cpp(root: Path) -> str:
    headers = sorted(root.glob("interpreter/include/torch_deploy/*.h"))
    entries = [entry for header in headers for entry in cpp_docs.exports(header)]
    guide = "[Serving from C++](../serving/cpp.md) is the guide."
    return _page("C++ API", guide, {"namespace torch_deploy": entries})


PAGES = {f"docs/reference/{page.__name__}.md": page for page in (rules, targets, python, cpp)}

if __name__ == "__main__":
    checkout = Path(__file__).resolve().parent.parent
    try:
        for file, page in PAGES.items():
            (checkout / file).write_text(page(checkout))
    except Undocumented as error:
        sys.exit(str(error))
