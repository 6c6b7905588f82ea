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


def main() -> None:
    description = json.loads(Path(sys.argv[1]).read_text())
    stem, tag = description["stem"], description["tag"]
    own_files = dist_info(description["project"], tag)

    lines = [line for group in description["project"]["entry_points"].values() for line in group]
    planned = {place: Path(path) for place, path in description["files"].items()}
    placed = as_imported(planned, description["site"], description["ambiguous"], lines)
    sources = dict(expand_folders([[place, str(path)] for place, path in placed.items()]))
    if description["python_only"]:
        sources = {name: path for name, path in sources.items() if not as_linked(path.read_bytes())}
    check_places(sources, description["site"], description["project"])
    files = {}
    for place, contents in installable(sources, description["linking"], tag.split("-")[2]).items():
        below_site = place.removeprefix(description["site"] + "/")
        files[f"{stem}.data/data/{place}" if below_site == place else below_site] = contents

    # Tools expect the .dist-info folder last.
    files = dict(sorted(files.items()))
    files |= {f"{stem}.dist-info/{name}": contents for name, contents in own_files.items()}
    files[f"{stem}.dist-info/RECORD"] = record(files, f"{stem}.dist-info/RECORD")
    with zipfile.ZipFile(sys.argv[2], "w") as wheel:
        for name, contents in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (REGULAR_FILE | file_mode(contents)) << 16
            wheel.writestr(entry, contents, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    run_main(main)
