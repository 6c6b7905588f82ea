"""What the reference says of one public name, whatever its language."""

import re
from typing import NamedTuple


class Undocumented(Exception):
    pass


class Member(NamedTuple):
    """An argument, attribute, field or method."""

    name: str
    doc: str
    # Its type, and its default or "required", as Markdown.
    form: str = ""


class Entry(NamedTuple):
    name: str
    # Such as macro, rule or class.
    kind: str
    doc: str
    members: list[Member]


def split_docstring(docstring: str | None) -> tuple[str, dict[str, str]]:
    """Its text, and what its `Args:` section says of each argument."""
    text, _, section = (docstring or "").partition("\n\nArgs:\n")
    found = re.finditer(r"^( +)(\S+): (.*(?:\n\1 .*)*)", section, re.MULTILINE)
    return text, {each[2]: each[3] for each in found}


def described(entry: Entry) -> Entry:
    missing = [entry.name] * (not entry.doc)
    missing += [f"{entry.name}'s {each.name}" for each in entry.members if not each.doc]
    if missing:
        raise Undocumented(f"No docstring, `doc` or comment describes {', '.join(missing)}.")
    return entry
