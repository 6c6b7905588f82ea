"""Reads [project] of pyproject.toml (PEP 621), for a torch_wheel.

Each field that the table states takes the place of the wheel's attribute.
"""

import json
import sys
import tomllib
from collections.abc import Iterator
from email.utils import quote
from pathlib import Path
from typing import Any

FLAG = "--@rules_pytorch//rules/private/shipping:project="
# Linux takes 128 KiB in one argument.
LONGEST_PIECE = 100_000
README_TYPES = {".md": "text/markdown", ".rst": "text/x-rst", ".txt": "text/plain"}

# The attribute of each field that needs no translation. Bazel reads the first four while it plans.
PLANNED = {
    "name": "distribution",
    "version": "version",
    "dependencies": "requires",
    "optional-dependencies": "extras",
}
RENAMED = {
    "classifiers": "classifiers",
    "description": "summary",
    "requires-python": "python_requires",
    "urls": "urls",
}
TYPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(["description", "name", "requires-python", "version"], str),
    **dict.fromkeys(["authors", "classifiers", "dependencies", "dynamic", "keywords"], list),
    **dict.fromkeys(["import-names", "import-namespaces", "license-files", "maintainers"], list),
    **dict.fromkeys(
        ["entry-points", "gui-scripts", "optional-dependencies", "scripts", "urls"], dict
    ),
    **dict.fromkeys(["license", "readme"], (str, dict)),
}


def read_pyproject() -> dict[str, Any]:
    return tomllib.loads(Path("pyproject.toml").read_text("utf-8"))


def _text(field: str, value: dict[str, str]) -> str:
    """Of a table with `text` or `file`."""
    if len({"file", "text"} & value.keys()) != 1:
        sys.exit(f"[project] {field} must have either `file` or `text`.")
    try:
        return value["text"] if "text" in value else Path(value["file"]).read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        sys.exit(f"[project] {field}: cannot read {value['file']} as UTF-8: {error}")


def _people(field: str, people: list[dict[str, str]]) -> Iterator[tuple[str, str]]:
    if not all(isinstance(each, dict) and ({"name", "email"} & each.keys()) for each in people):
        sys.exit(f'[project] {field.lower()}s: write each as {{ name = "...", email = "..." }}.')
    yield field, ", ".join(each["name"] for each in people if "email" not in each)
    addresses = [
        f'"{quote(each["name"])}" <{each["email"]}>' if "name" in each else each["email"]
        for each in people
        if "email" in each
    ]
    yield f"{field}-email", ", ".join(addresses)


def _license_texts(patterns: list[str]) -> Iterator[tuple[str, str]]:
    for pattern in patterns:
        is_inside = not pattern.startswith("/") and ".." not in pattern.split("/")
        files = sorted(filter(Path.is_file, Path().glob(pattern))) if is_inside else []
        if not files:
            sys.exit(f"[project] license-files: {pattern!r} matches no file of the project.")
        yield from ((str(file), _text("license-files", {"file": str(file)})) for file in files)


def _rest(table: dict[str, Any]) -> dict[str, Any]:
    """Returns fields of the Project in wheel_metadata.py."""
    rest = {attribute: table[field] for field, attribute in RENAMED.items() if field in table}
    fields = [("Keywords", ",".join(table.get("keywords", [])))]
    fields += _people("Author", table.get("authors", []))
    fields += _people("Maintainer", table.get("maintainers", []))
    if "authors" in table:
        rest["author"] = ""
    if readme := table.get("readme"):
        readme = {"file": readme} if isinstance(readme, str) else readme
        usual = README_TYPES.get(Path(readme.get("file", "")).suffix.lower(), "text/plain")
        fields.append(("Description-Content-Type", readme.get("content-type", usual)))
        rest |= {"readme": "", "readme_text": _text("readme", readme)}
    patterns = table.get("license-files", [])
    if isinstance(table.get("license"), str):
        rest["license"] = table["license"]
    elif "file" in table.get("license", {}):
        patterns = [*patterns, table["license"]["file"]]
    elif "license" in table:
        rest["license"] = ""
        fields.append(("License", _text("license", table["license"])))
    if patterns:
        rest |= {"license_files": [], "license_texts": dict(_license_texts(patterns))}
    if {"entry-points", "gui-scripts", "scripts"} & table.keys():
        scripts = {"console_scripts": table.get("scripts"), "gui_scripts": table.get("gui-scripts")}
        rest["entry_points"] = {
            group: [f"{name} = {value}" for name, value in entries.items()]
            for group, entries in [*scripts.items(), *table.get("entry-points", {}).items()]
            if entries
        }
    return rest | {"more_fields": fields}


def project_flags() -> list[str]:
    """Returns the options that tell Bazel of the table, if there is one."""
    table = read_pyproject().get("project")
    if table is None:
        return []
    for field, value in table.items():
        if field not in TYPES:
            sys.exit(f"[project] has no field {field}. It has: {', '.join(sorted(TYPES))}.")
        if not isinstance(value, TYPES[field]):
            sys.exit(f"[project] {field} cannot be {value!r}, which has the wrong type.")
        if field in table.get("dynamic", []):
            sys.exit(f"[project] states {field}, and also lists it as dynamic. Keep one.")
    if "name" not in table:
        sys.exit("[project] must have a name.")
    stated = {attribute: table[field] for field, attribute in PLANNED.items() if field in table}
    text = json.dumps(stated | {"rest": json.dumps(_rest(table))})
    return [FLAG + text[at : at + LONGEST_PIECE] for at in range(0, len(text), LONGEST_PIECE)]
