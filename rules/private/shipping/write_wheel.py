"""Writes the wheel of a torch_wheel. Its bytes depend on the description and the files alone."""

import base64
import csv
import hashlib
import io
import json
import sys
import zipfile
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import Any

from debug_symbols import DebugSymbols
from linked_file import as_linked
from pack_files import expand_folders
from setup_error import SetupError, run_main
from shipped_files import file_mode
from wheel_imports import as_imported
from wheel_libraries import installable
from wheel_metadata import Project, entry_points, metadata

REGULAR_FILE = 0o100000


def dist_info(project: Project, tag: str) -> dict[str, bytes]:
    is_pure = str(tag.endswith("-any")).lower()
    texts = {
        "METADATA": metadata(project),
        "WHEEL": "Wheel-Version: 1.0\nGenerator: rules_pytorch\n"
        f"Root-Is-Purelib: {is_pure}\nTag: {tag}\n",
        "entry_points.txt": entry_points(project),
    }
    licenses = {f"licenses/{p.name}": p.read_bytes() for p in map(Path, project["license_files"])}
    texts |= {f"licenses/{name}": text for name, text in project.get("license_texts", {}).items()}
    return licenses | {name: text.encode() for name, text in texts.items() if text}


def record(files: dict[str, bytes], own_name: str) -> bytes:
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    for name, contents in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(contents).digest()).decode().rstrip("=")
        table.writerow([name, f"sha256={digest}", len(contents)])
    table.writerow([own_name, "", ""])
    return text.getvalue().encode()


def check_places(places: Collection[str], site: str, project: Project) -> None:
    scripts = [project["entry_points"].get(f"{kind}_scripts", []) for kind in ("console", "gui")]
    programs = {"bin/" + line.partition("=")[0].strip() for lines in scripts for line in lines}
    for place in places:
        top = place.removeprefix(site + "/").partition("/")[0]
        if place.startswith(site + "/") and top.endswith((".data", ".dist-info")):
            raise SetupError(
                f"{top} cannot be at the top of a wheel, where pip takes a name with that ending"
                " for a folder of its own. Rename it, or move it into a package."
            )
        if place in programs:
            raise SetupError(f"{place} is both in `scripts` and in `data_files`. Keep one.")
        for folder in map(str, PurePosixPath(place).parents):
            if folder in places:
                raise SetupError(f"{folder} would be both a file and a folder. Rename one.")


def read_description(path: Path) -> dict[str, Any]:
    """Returns what wheel.bzl wrote, with the fields of pyproject.toml that it passed on unread."""
    description: dict[str, Any] = json.loads(path.read_bytes())
    description["project"] |= json.loads(description["stated"])
    return description


def placed_sources(description: dict[str, Any]) -> dict[str, Path]:
    """Returns the files by their places, which count from the prefix of an environment."""
    lines = [line for group in description["project"]["entry_points"].values() for line in group]
    planned = {place: Path(path) for place, path in description["files"].items()}
    placed = as_imported(planned, description["site"], description["ambiguous"], lines)
    sources = dict(expand_folders([[place, str(path)] for place, path in placed.items()]))
    if description["python_only"]:
        sources = {name: path for name, path in sources.items() if not as_linked(path.read_bytes())}
    check_places(sources, description["site"], description["project"])
    return sources


def by_name_in_wheel(placed: dict[str, bytes], description: dict[str, Any]) -> dict[str, bytes]:
    files = {}
    for place, contents in placed.items():
        below_site = place.removeprefix(description["site"] + "/")
        in_data = f"{description['stem']}.data/data/{place}"
        files[in_data if below_site == place else below_site] = contents
    return files


def write_wheel(path: Path, files: dict[str, bytes], description: dict[str, Any]) -> None:
    folder = description["stem"] + ".dist-info"
    own_files = dist_info(description["project"], description["tag"])
    # Tools expect the .dist-info folder last.
    files = dict(sorted(files.items()))
    files |= {f"{folder}/{name}": contents for name, contents in own_files.items()}
    files[f"{folder}/RECORD"] = record(files, f"{folder}/RECORD")
    with zipfile.ZipFile(path, "w") as wheel:
        for name, contents in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (REGULAR_FILE | file_mode(contents)) << 16
            wheel.writestr(entry, contents, zipfile.ZIP_DEFLATED)


def main() -> None:
    description = read_description(Path(sys.argv[1]))
    debug = DebugSymbols(description["debug_symbols"], description["objcopy"])
    platform = description["tag"].split("-")[2]
    placed = installable(placed_sources(description), description["linking"], platform, debug)
    files = by_name_in_wheel(placed, description)
    write_wheel(Path(sys.argv[2]), files, description)
    debug.finish(files, Path(description["debug_folder"]))


if __name__ == "__main__":
    run_main(main)
