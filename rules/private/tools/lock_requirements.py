"""Resolves a requirements file into a lock: names, versions and hashes, and no addresses."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

# Wheels for glibc 2.28 and older, so that the lock holds on every supported system.
PLATFORMS = [
    *(f"manylinux_2_{minor}_x86_64" for minor in range(28, 4, -1)),
    *(f"manylinux{year}_x86_64" for year in (2014, 2010, 1)),
]


def resolve(requirements: Path) -> list[str]:
    """Returns one pin for each wheel that pip would install into the running Python."""
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--dry-run", "--report=-"]
    command += ["--ignore-installed", "--only-binary=:all:", "--target=unused"]
    command += [f"--platform={platform}" for platform in PLATFORMS]
    report = json.loads(subprocess.check_output([*command, "--requirement", str(requirements)]))
    pins = []
    for wheel in report["install"]:
        name = wheel["metadata"]["name"].lower().replace("_", "-")
        digest = wheel["download_info"]["archive_info"]["hashes"]["sha256"]
        pins.append(f"{name}=={wheel['metadata']['version']} \\\n    --hash=sha256:{digest}\n")
    return sorted(pins)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("requirements", type=Path, help="NAME.in; the lock is NAME.txt beside it")
    requirements = parser.parse_args().requirements
    header = f"# Generated from {requirements.name}; see docs/development.md.\n"
    requirements.with_suffix(".txt").write_text(header + "".join(resolve(requirements)))


if __name__ == "__main__":
    main()
