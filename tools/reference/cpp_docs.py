"""Reads the public declarations of a C++ header, by the layout that clang-format gives them.

A comment describes the next name, with its overloads. One that begins with "These" describes all
up to the next comment or empty line. An enumerator or a field may have it at the end of its line.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

from entries import Entry, Member

# Each part at the left margin, with all that is indented below it.
_PART = re.compile(r"^(?:\S.*)?\n(?:\n*[ }].*\n)*", re.MULTILINE)
_NOT_DECLARATION = re.compile(r"#|template |friend |using \w+::|(class|struct) \w+;|.* = default;")
_TYPE = re.compile(r"(enum class|class|struct) (\w+)(?: : (?:public )?(.*?))? \{(.*)\};", re.DOTALL)
_NAME = re.compile(r"(operator\S+?|\w+)(?=[({;,]| =)")


class _Declaration(NamedTuple):
    text: str
    doc: str


def _declarations(scope: str) -> Iterator[_Declaration]:
    doc, last_name = "", None
    for part in _PART.findall(scope):
        if not part.strip():
            doc, last_name = "", None
        elif part.startswith("//"):
            doc = part[3:] if last_name else doc + part[3:]
            last_name = None
        elif not _NOT_DECLARATION.match(part):
            text, at_end = part, ""
            if part.count("\n") == 1:
                text, _, at_end = part.partition("  // ")
            found = _NAME.search(text)
            name = found[1] if found else text
            if last_name not in (None, name) and not doc.startswith("These"):
                doc = ""
            last_name = name
            yield _Declaration(text.strip(), (at_end or doc).strip())


def _signature(declaration: str) -> str:
    one_line = " ".join(declaration.split())
    return re.sub(r"(?<=[)&t])(?: : .*)? \{(?: .*)?\}$|[;,]$", "", one_line)


def _entries(scope: str, outer: str = "") -> Iterator[Entry | Member]:
    for text, doc in _declarations(scope):
        found = _TYPE.fullmatch(text)
        # An enum with no comments inside stands as it is.
        if not found or (text.startswith("enum") and "//" not in text):
            yield Member(_signature(text), doc)
            continue
        kind, name, base, body = found.groups()
        public = re.split(r"^ (?:private|protected):", body, flags=re.MULTILINE)[0]
        inner = list(_entries(dedent(re.sub(" +public:", "", public)), f"{outer}{name}::"))
        members = [each for each in inner if isinstance(each, Member)]
        yield Entry(outer + name, kind + (f", derived from `{base}`" if base else ""), doc, members)
        yield from (each for each in inner if isinstance(each, Entry))


def exports(path: Path) -> Iterator[Entry]:
    text = re.sub(r"^namespace internal \{.*?^\}.*?\n", "", path.read_text(), flags=re.M | re.S)
    scope = re.search(r"^namespace torch_deploy \{\n(.*)^\}", text, re.MULTILINE | re.DOTALL)
    found = list(_entries(scope[1] if scope else ""))
    yield from (each for each in found if isinstance(each, Entry))
    if others := [each for each in found if isinstance(each, Member)]:
        yield Entry(f"Also in {path.name}", "", "Names outside any class.", others)
