"""Packs the sources into a reproducible archive, and prints the name that it should have."""

import gzip
import re
import sys
import tarfile
from pathlib import Path


def without_history(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    if member.name.endswith("/__pycache__"):
        return None
    member.mtime = member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    return member


def main() -> None:
    root, output, *parts = sys.argv[1:]
    version = re.findall(r'\bversion = "(.*)"', Path(root, "MODULE.bazel").read_text())[0]
    top = f"rules_pytorch-{version}"
    with (
        gzip.GzipFile(output, "wb", mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w", dereference=True) as archive,
    ):
        for part in sorted(parts):
            archive.add(Path(root, part), f"{top}/{part}", filter=without_history)
    print(f"{top}.tar.gz")


if __name__ == "__main__":
    main()
