"""The hooks of PEP 517 and 660: pip and uv call these to build a project from its torch_wheel."""

import importlib.util
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

from .bazel import ConfigSettings, built_file, write_editable_wheel
from .project_table import read_pyproject
from .source_archive import write_source_archive

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
]


def get_requires_for_build_wheel(config_settings: ConfigSettings | None = None) -> list[str]:
    """Bazel is fetched with pip. uv's environments have none, and Debian's Python cannot add it."""
    return [] if importlib.util.find_spec("ensurepip") else ["pip"]


get_requires_for_build_editable = get_requires_for_build_sdist = get_requires_for_build_wheel


def check_python(wheel: str) -> None:
    python, abi, _ = wheel.split("-")[-3:]
    minor = sys.version_info.minor
    if python.startswith("cp3") and int(python[3:]) != minor:
        if abi == "abi3" and int(python[3:]) < minor:
            return
        sys.exit(
            f"The project's pinned Python gave {wheel}, which does not fit Python 3.{minor}."
            " Install torch in this environment first: the build then uses its Python and torch."
        )


def check_name(file_name: str) -> None:
    built, stated = file_name.partition("-")[0], read_pyproject().get("project", {}).get("name")
    if stated and re.sub(r"[-_.]+", "_", stated).lower() != built:
        sys.exit(
            f"[project] has the name {stated}, but the torch_wheel's `distribution` gives {built}."
            " Make them agree."
        )


def deliver(wheel: Path, folder: str) -> str:
    check_name(wheel.name)
    check_python(wheel.name)
    shutil.copyfile(wheel, Path(folder, wheel.name))
    return wheel.name


def build_wheel(
    wheel_directory: str,
    config_settings: ConfigSettings | None = None,
    metadata_directory: str | None = None,
) -> str:
    with built_file("default", config_settings or {}) as wheel:
        return deliver(wheel, wheel_directory)


def build_editable(
    wheel_directory: str,
    config_settings: ConfigSettings | None = None,
    metadata_directory: str | None = None,
) -> str:
    with tempfile.TemporaryDirectory() as folder:
        write_editable_wheel(Path(folder), config_settings or {})
        (wheel,) = Path(folder).iterdir()
        return deliver(wheel, wheel_directory)


def build_sdist(sdist_directory: str, config_settings: ConfigSettings | None = None) -> str:
    # The target knows the name and the version, and tells them without compiling.
    with built_file("contents", config_settings or {}) as contents:
        description = json.loads(contents.read_bytes())
    check_name(description["stem"])
    archive = Path(sdist_directory, description["stem"] + ".tar.gz")
    project = description["project"]
    write_source_archive(archive, project["distribution"], project["version"])
    return archive.name
