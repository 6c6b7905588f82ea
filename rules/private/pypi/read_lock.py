"""Prints, as JSON, the wheels that each lock pins for the running Python, and the files it read.

Each argument is PROCESSOR=PATH. `left_out` has the distributions that the lock names, but not for
this Python and that processor.
"""

import json
import sys
import tomllib
from pathlib import Path

from packaging import pylock
from packaging.markers import default_environment
from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version
from pinned_pip import Pin
from processors import wheel_tags
from requirements_file import HASH_KINDS, Address, Entry, RequirementsFile, file_name
from setup_error import SetupError, run_main
from uv_lock import read_uv_lock


def parse_pin(entry: Entry, pip_options: list[str]) -> Pin:
    requirement, address = entry.requirement, entry.address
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
        address=address.as_uri() if isinstance(address, Path) else address or "",
        pip_options=pip_options,
    )


def linked_wheels(links: list[Address], processor: str) -> dict[str, dict[Version, Address]]:
    """The links that are themselves wheels for this Python, by name and version."""
    wheels: dict[str, dict[Version, Address]] = {}
    supported = set(wheel_tags(processor))
    for link in links:
        try:
            name, version, _, tags = parse_wheel_filename(file_name(link))
        except InvalidWheelFilename:
            continue
        if tags & supported:
            wheels.setdefault(name, {})[version] = link
    return wheels


def read_pins(lock: RequirementsFile) -> list[Pin]:
    # A link that is a wheel concerns one pin. pip would request it for each of the others too.
    wheels = linked_wheels(lock.find_links, lock.processor)
    pages = [link for link in lock.find_links if not file_name(link).endswith(".whl")]
    options = lock.source_options(str, pages)
    pins: dict[str, Pin] = {}
    for entry in lock.entries:
        if entry.is_constraint:
            continue
        linked = wheels.get(canonicalize_name(entry.requirement.name), {})
        if fitting := [version for version in linked if version in entry.requirement.specifier]:
            entry.address = entry.address or linked[min(fitting)]
        pin = parse_pin(entry, options)
        first = pins.setdefault(pin["name"], pin)
        if (first["version"], first["hashes"]) != (pin["version"], pin["hashes"]):
            raise SetupError(f"{entry.where}: {pin['name']} is pinned twice. Keep one.")
        first["extras"] = sorted({*first["extras"], *pin["extras"]})
        first["address"] = first["address"] or pin["address"]
    return list(pins.values())


def read_pylock(path: Path, processor: str) -> tuple[list[Pin], list[str]]:
    """Returns the pins, and every name in the lock."""
    try:
        lock = pylock.Pylock.from_dict(tomllib.loads(path.read_text("utf-8-sig")))
        environment = default_environment().copy()
        environment["platform_machine"] = processor
        selected = list(lock.select(environment=environment, tags=wheel_tags(processor)))
    except (ValueError, pylock.PylockValidationError, pylock.PylockSelectError) as error:
        raise SetupError(f"{path}: {error}") from error
    pins = []
    for package, source in selected:
        address = path.parent / source.path if source.path else getattr(source, "url", "")
        try:
            _, version, _, _ = parse_wheel_filename(file_name(address))
        except InvalidWheelFilename:
            raise SetupError(
                f"{path} has no wheel of {package.name} for this Python on {processor}. Nothing is"
                " built from source: leave the package out, or make a wheel with `pip wheel`, and"
                " lock that."
            ) from None
        hashes = [f"{k}:{source.hashes[k].lower()}" for k in HASH_KINDS if k in source.hashes]
        requirement = Requirement(f"{package.name}=={version}")
        pins.append(parse_pin(Entry(requirement, address, hashes, False, str(path)), []))
    return pins, [package.name for package in lock.packages]


def read_lock(path: Path, processor: str) -> dict[str, list[str] | list[Pin]]:
    if not path.is_file():
        raise SetupError(
            f"The lock {path} does not exist. Correct `locks`, or make it: run the .update target"
            " of its torch_locks."
        )
    files = [str(path)]
    if path.suffix.lower() == ".toml":
        pins, names = read_pylock(path.absolute(), processor)
    elif path.name == "uv.lock":
        pins, names = read_uv_lock(path.absolute(), processor)
    else:
        lock = RequirementsFile(path, processor)
        files, pins, names = lock.files, read_pins(lock), lock.skipped
    left_out = {str(canonicalize_name(name)) for name in names} - {pin["name"] for pin in pins}
    return {"files": files, "left_out": sorted(left_out), "pins": pins}


def main() -> None:
    named = [each.split("=", 1) for each in sys.argv[1:]]
    locks = [read_lock(Path(path), processor) for processor, path in named]
    print(json.dumps(locks, ensure_ascii=False))


if __name__ == "__main__":
    run_main(main)
