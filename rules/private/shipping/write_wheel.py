"""Writes the wheel of a torch_wheel. Its bytes depend on the description and the files alone."""

import base64
import csv
import hashlib
import io
import json
import sys
import zipfile
from pathlib import Path

from pack_files import expand_folders
from setup_error import run_main
from shipped_files import as_linked, file_mode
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


def main() -> None:
    description = json.loads(Path(sys.argv[1]).read_text())
    stem, tag = description["stem"], description["tag"]
    own_files = dist_info(description["project"], tag)

    sources = dict(expand_folders(description["files"].items()))
    if description["python_only"]:
        sources = {name: path for name, path in sources.items() if not as_linked(path.read_bytes())}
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
