#!/usr/bin/env python3
"""Writes docs/reference.md from the docstrings of all that the files in rules/ export."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

sys.dont_write_bytecode = True

from starlark_docs import Entry, Undocumented, exports  # noqa: E402

PAGE = "docs/reference.md"
HEADING = """\
# Rule reference

`tools/write_reference.py` writes this page from the rules' docstrings. Rules take Bazel's common
attributes too, such as `name`, `tags` and `visibility`.
"""


def _linked(text: str) -> str:
    return re.sub(r"\bdocs/([\w-]+\.md)", r"[\1](\1)", text)


def _row(*cells: str) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def _section(entry: Entry) -> Iterator[str]:
    yield f"### {entry.name}\n\n{entry.kind.capitalize()}. {_linked(entry.doc)}\n"
    if not entry.parameters:
        return
    if entry.kind == "provider":
        rows = [[f"`{each.name}`", _linked(each.doc)] for each in entry.parameters]
        titles = ["field", "meaning"]
    else:
        rows = []
        for each in entry.parameters:
            default = {"": "required", "None": ""}.get(each.default, f"`{each.default}`")
            form = ", ".join(filter(None, [each.kind, default]))
            rows.append([f"`{each.name}`", form, _linked(each.doc)])
        is_macro = entry.kind == "macro"
        titles = ["argument", "default"] if is_macro else ["attribute", "type and default"]
        titles.append("meaning")
    yield "\n".join([_row(*titles), "|---" * len(titles) + "|", *(_row(*row) for row in rows), ""])


def reference(root: Path) -> str:
    files = {
        f"@rules_pytorch//rules:{path.name}": list(exports(root, path))
        for path in sorted((root / "rules").glob("*.bzl"))
    }
    index = [_row("load from", "names"), "|---|---|"]
    sections = []
    for label, entries in files.items():
        links = [f"[{each.name}](#{each.name.replace('.', '').lower()})" for each in entries]
        index.append(_row(f"`{label}`", ", ".join(links)))
        sections += [f"## {label}\n", *(part for entry in entries for part in _section(entry))]
    return "\n".join([HEADING, *index, "", *sections])


if __name__ == "__main__":
    checkout = Path(__file__).resolve().parent.parent
    try:
        (checkout / PAGE).write_text(reference(checkout))
    except Undocumented as error:
        sys.exit(str(error))
