"""The text files of a wheel's .dist-info folder. It checks what the user wrote for them."""

import contextlib
import importlib.metadata
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NotRequired, TypedDict

from packaging.licenses import canonicalize_license_expression
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version
from setup_error import SetupError


class Project(TypedDict):
    """The attributes of torch_wheel. Files are paths."""

    author: str
    classifiers: list[str]
    conflicts: list[str]
    distribution: str
    entry_points: dict[str, list[str]]
    extras: dict[str, list[str]]
    license: str
    license_files: list[str]
    provides: list[str]
    python_requires: str
    readme: str
    requires: list[str]
    summary: str
    urls: dict[str, str]
    version: str
    # Only pyproject.toml has these: fields that need no check, and files by their contents.
    more_fields: NotRequired[list[tuple[str, str]]]
    license_texts: NotRequired[dict[str, str]]
    readme_text: NotRequired[str]


_README_TYPES = {".md": "text/markdown", ".rst": "text/x-rst"}
_LONGEST_URL_LABEL = 32


@contextlib.contextmanager
def _checking(attribute: str, text: str, example: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        message = f"{attribute}: {text!r} is not valid. Write it as {example}.\n{error}"
        raise SetupError(message.strip()) from None


def _requirement(attribute: str, text: str, extra: str = "") -> str:
    try:
        requirement = Requirement(" ".join(text.split()))
    except ValueError as error:
        raise SetupError(
            f"{attribute}: {text!r} is not a requirement. Write it as 'numpy>=2', or as"
            f""" 'scipy[io]>=1.11,<2; python_version < "3.13"'.\n{error}"""
        ) from None
    if extra:
        own = f"({requirement.marker}) and " if requirement.marker else ""
        requirement.marker = Marker(f'{own}extra == "{extra}"')
    return str(requirement)


def _version(text: str) -> str:
    forms = "1.2, 1.2rc1, 1.2.post1, 1.2.dev3, 1.2+git.5f3a or 1.2+{flavour}"
    with _checking("version", text, forms):
        # The wheel's file is named before this runs.
        if str(Version(text)) != text:
            raise ValueError(f"Its normal form is {Version(text)}.")
    return text


def _project_urls(urls: dict[str, str]) -> Iterator[tuple[str, str]]:
    for label, url in urls.items():
        with _checking("urls", label, '{"Latest docs": "https://example.org"}'):
            if "," in label or not 0 < len(label.strip()) <= _LONGEST_URL_LABEL:
                raise ValueError(f"A label has up to {_LONGEST_URL_LABEL} letters, and no comma.")
            if len(url.split()) != 1:
                raise ValueError(f"{url!r} is not an address.")
        yield "Project-URL", f"{label}, {url}"


def _fields(project: Project) -> Iterator[tuple[str, str]]:
    yield "Metadata-Version", "2.4"
    with _checking("distribution", project["distribution"], "my-ops-{flavour}"):
        canonicalize_name(project["distribution"], validate=True)
    yield "Name", project["distribution"]
    yield "Version", _version(project["version"])
    yield "Summary", project["summary"]
    yield "Author-email" if "@" in project["author"] else "Author", project["author"]
    if expression := project["license"]:
        example = "an SPDX expression, such as Apache-2.0, MIT OR BSD-3-Clause or LicenseRef-Ours"
        with _checking("license", expression, example):
            yield "License-Expression", canonicalize_license_expression(expression)
    yield from (("License-File", Path(file).name) for file in project["license_files"])
    yield from (("License-File", name) for name in project.get("license_texts", {}))
    yield from project.get("more_fields", [])
    yield from (("Classifier", classifier) for classifier in project["classifiers"])
    yield from _project_urls(project["urls"])
    with _checking("python_requires", project["python_requires"], ">=3.11"):
        yield "Requires-Python", str(SpecifierSet(project["python_requires"]))
    yield from (("Requires-Dist", _requirement("requires", each)) for each in project["requires"])
    for name, requirements in project["extras"].items():
        with _checking("extras", name, "my-extra"):
            extra = canonicalize_name(name, validate=True)
        yield "Provides-Extra", extra
        yield from (("Requires-Dist", _requirement("extras", each, extra)) for each in requirements)
    yield from (("Provides-Dist", _requirement("provides", each)) for each in project["provides"])
    for each in project["conflicts"]:
        yield "Obsoletes-Dist", _requirement("conflicts", each)
    if project["readme"]:
        suffix = Path(project["readme"]).suffix.lower()
        yield "Description-Content-Type", _README_TYPES.get(suffix, "text/plain")


def metadata(project: Project) -> str:
    # A line break in a value would start another field.
    lines = [f"{name}: {' '.join(value.split())}\n" for name, value in _fields(project) if value]
    try:
        readme = Path(project["readme"]).read_text("utf-8-sig") if project["readme"] else ""
    except UnicodeDecodeError:
        raise SetupError(f"readme: {project['readme']} is not UTF-8. Save it as UTF-8.") from None
    readme = project.get("readme_text") or readme
    return "".join(lines) + (readme and "\n" + readme)


def _entry_point_name(line: str, is_script: bool) -> str:
    name, _, value = (part.strip() for part in line.partition("="))
    target = importlib.metadata.EntryPoint.pattern.match(value)
    if not target or (is_script and not target["attr"]) or "\n" in line.strip():
        raise ValueError
    if not all(map(str.isidentifier, re.split("[.:]", "".join(value.split("[")[0].split())))):
        raise ValueError(f"Python cannot import {value}.")
    if not re.fullmatch(r"\w[\w.+-]*" if is_script else r"[^\[#;].*", name):
        raise ValueError(f"{name!r} cannot be its name. Use letters, digits, _, - and dots.")
    return name


def entry_points(project: Project) -> str:
    written, named = [], set()
    for group, lines in project["entry_points"].items():
        with _checking("entry_points", group, "torch.backends"):
            if not re.fullmatch(r"\w[\w.-]*", group):
                raise ValueError
        is_script = group in ("console_scripts", "gui_scripts")
        attribute = "scripts" if is_script else "entry_points"
        for line in lines:
            with _checking(attribute, line, "name = my_package.module:function"):
                key = "scripts" if is_script else group, _entry_point_name(line, is_script)
            if key in named:
                raise SetupError(f"{attribute}: {key[1]!r} is there twice. Keep one.")
            named.add(key)
        written += [f"[{group}]", *map(str.strip, lines)]
    return "".join(line + "\n" for line in written)
