"""The text files of a wheel's .dist-info folder. It checks what the user wrote for them.

Actions have only the standard library, as a user's environment need not have `packaging`.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict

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


_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?"
_NUMBER = r"(?:0|[1-9][0-9]*)"
_LOCAL_PART = rf"(?:{_NUMBER}|[0-9]*[a-z][a-z0-9]*)"
_VERSION = (
    rf"(?:[1-9][0-9]*!)?{_NUMBER}(?:\.{_NUMBER})*(?:(?:a|b|rc){_NUMBER})?(?:\.post{_NUMBER})?"
    rf"(?:\.dev{_NUMBER})?(?:\+{_LOCAL_PART}(?:\.{_LOCAL_PART})*)?"
)
_BOUND = r"(?:===?|~=|!=|<=?|>=?)\s*v?[0-9][\w.*+!-]*"
_BOUNDS = rf"{_BOUND}(?:\s*,\s*{_BOUND})*"
_VARIABLE = (
    r"(?:python_(?:full_)?version|os_name|sys_platform|implementation_(?:name|version)|extra"
    r"|platform_(?:release|system|version|machine|python_implementation))"
)
_VALUE = rf"""(?:{_VARIABLE}|"[^"\n]*"|'[^'\n]*')"""
_COMPARISON = rf"[(\s]*{_VALUE}\s*(?:===?|~=|!=|<=?|>=?|in|not\s+in)\s*{_VALUE}[)\s]*"
_REQUIREMENT = re.compile(
    rf"(?P<wanted>{_NAME}\s*(?:\[\s*{_NAME}(?:\s*,\s*{_NAME})*\s*\])?"
    rf"\s*(?:{_BOUNDS}|\(\s*{_BOUNDS}\s*\)|@\s*\S+(?=\s|$))?)"
    rf"\s*(?:;\s*(?P<marker>{_COMPARISON}(?:(?:and|or){_COMPARISON})*))?"
)
_ENTRY_POINT = r"[^=\[\s][^=\n]*=\s*\w+(?:\.\w+)*(?::\w+(?:\.\w+)*)?"
_README_TYPES = {".md": "text/markdown", ".rst": "text/x-rst"}


def _checked(attribute: str, text: str, pattern: str, example: str) -> str:
    if not re.fullmatch(pattern, text):
        raise SetupError(f"{attribute}: {text!r} is not valid. Write it as {example}.")
    return text


def _requirement(attribute: str, text: str, extra: str = "") -> str:
    match = _REQUIREMENT.fullmatch(" ".join(text.split()))
    if not match or text.count("(") != text.count(")"):
        raise SetupError(
            f"{attribute}: {text!r} is not a requirement. Write it as 'numpy>=2', or as"
            """ 'scipy[io]>=1.11,<2; python_version < "3.13"'."""
        )
    markers = [match["marker"]] if match["marker"] else []
    if extra:
        markers = [*(f"({marker})" for marker in markers), f'extra == "{extra}"']
    return " ; ".join(filter(None, [match["wanted"].strip(), " and ".join(markers)]))


def _fields(project: Project) -> Iterator[tuple[str, str]]:
    yield "Metadata-Version", "2.4"
    yield "Name", _checked("distribution", project["distribution"], _NAME, "my-ops-{flavour}")
    forms = "1.2, 1.2rc1, 1.2.post1, 1.2.dev3, 1.2+git.5f3a or 1.2+{flavour}"
    yield "Version", _checked("version", project["version"], _VERSION, forms)
    yield "Summary", project["summary"]
    yield "Author-email" if "@" in project["author"] else "Author", project["author"]
    yield "License-Expression", project["license"]
    yield from (("License-File", Path(file).name) for file in project["license_files"])
    yield from (("Classifier", classifier) for classifier in project["classifiers"])
    yield from (("Project-URL", f"{label}, {url}") for label, url in project["urls"].items())
    if bounds := project["python_requires"]:
        yield "Requires-Python", _checked("python_requires", bounds, _BOUNDS, ">=3.11")
    yield from (("Requires-Dist", _requirement("requires", each)) for each in project["requires"])
    for name, requirements in project["extras"].items():
        extra = re.sub(r"[-_.]+", "-", _checked("extras", name, _NAME, "my-extra")).lower()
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
    return "".join(lines) + (readme and "\n" + readme)


def entry_points(project: Project) -> str:
    lines = []
    for group, entries in project["entry_points"].items():
        lines.append(f"[{_checked('entry_points', group, _NAME, 'torch.backends')}]")
        is_script = group.endswith("_scripts")
        pattern = r"(?=[^/]*:)" + _ENTRY_POINT if is_script else _ENTRY_POINT
        attribute = "scripts" if is_script else "entry_points"
        example = "name = my_package.module:function"
        lines += [_checked(attribute, each.strip(), pattern, example) for each in entries]
    return "".join(line + "\n" for line in lines)
