"""Prints, as JSON, the wheels that a lock pins for the running Python, and the files it read."""

import json
import sys
from pathlib import Path

from packaging.utils import canonicalize_name
from pinned_pip import Pin
from requirements_file import Entry, RequirementsFile
from setup_error import SetupError, run_main


def parse_pin(entry: Entry, pip_options: list[str]) -> Pin:
    requirement = entry.requirement
    versions = [s.version for s in requirement.specifier if s.operator in ("==", "===")]
    if len(versions) != 1 or "*" in versions[0]:
        raise SetupError(
            f"{entry.where}: {requirement} is not pinned. Write NAME==VERSION,"
            " or let torch_locks make a lock of this file."
        )
    if not entry.hashes:
        raise SetupError(
            f"{entry.where}: {requirement} has no hash. Add --hash=sha256:DIGEST,"
            " or let torch_locks make a lock of this file."
        )
    return Pin(
        name=canonicalize_name(requirement.name),
        version=versions[0],
        extras=sorted(map(canonicalize_name, requirement.extras)),
        hashes=entry.hashes,
        pip_options=pip_options,
    )


def read_pins(lock: RequirementsFile) -> list[Pin]:
    options = lock.source_options(str)
    pins: dict[str, Pin] = {}
    for entry in lock.entries:
        if entry.is_constraint or not entry.applies():
            continue
        pin = parse_pin(entry, options)
        first = pins.setdefault(pin["name"], pin)
        if (first["version"], first["hashes"]) != (pin["version"], pin["hashes"]):
            raise SetupError(f"{entry.where}: {pin['name']} is pinned twice. Keep one.")
        first["extras"] = sorted({*first["extras"], *pin["extras"]})
    return list(pins.values())


def main() -> None:
    path = Path(sys.argv[1])
    if not path.is_file():
        raise SetupError(
            f"The lock {path} does not exist. Correct `locks`, or make it: run the .update target"
            " of its torch_locks."
        )
    lock = RequirementsFile(path)
    print(json.dumps({"files": lock.files, "pins": read_pins(lock)}, ensure_ascii=False))


if __name__ == "__main__":
    run_main(main)
