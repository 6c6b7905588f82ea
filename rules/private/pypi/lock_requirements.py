"""Turns a requirements file into locks for the running Python, or checks that they are fresh."""

import argparse
import hashlib
import json
import os
import sysconfig
from pathlib import Path
from urllib.parse import quote

from packaging.utils import canonicalize_name
from pinned_pip import option_line
from processors import split_lock_name
from read_lock import read_pins
from requirements_file import Address, RequirementsFile
from resolve_requirements import Resolver, Wheel
from setup_error import SetupError, run_main


def source_options(file: RequirementsFile, links: list[Address], lock: Path) -> list[str]:
    return file.source_options(lambda path: os.path.relpath(path, lock.parent), links)


def fingerprint(requirements: RequirementsFile, lock_name: str, lock: Path) -> str:
    """Of what a lock was made from and what it pins. Comments, order and spelling do not count."""
    inputs = sorted(
        (
            canonicalize_name(entry.requirement.name),
            sorted(map(canonicalize_name, entry.requirement.extras)),
            str(entry.requirement.specifier),
            entry.is_constraint,
            entry.hashes,
        )
        for entry in requirements.entries
    )
    locked = RequirementsFile(lock, requirements.processor)
    pins = sorted((p["name"], p["version"], p["extras"], p["hashes"]) for p in read_pins(locked))
    options = [source_options(file, file.addresses, lock) for file in (requirements, locked)]
    described = json.dumps([sysconfig.get_python_version(), lock_name, inputs, options, pins])
    return f"# Fingerprint: {hashlib.sha256(described.encode()).hexdigest()}"


def pin_line(name: str, wheel: Wheel, lock: Path) -> str:
    extras = f"[{','.join(sorted(wheel.extras))}]" if wheel.extras else ""
    address = wheel.address
    if isinstance(address, Path):
        address = "file:" + quote(os.path.relpath(address, lock.parent), safe="/+")
    elif address and address.startswith("/"):
        address = Path(address).as_uri()
    wanted = f" @ {address}" if address else f"=={wheel.version}"
    return f"{name}{extras}{wanted} \\\n    --hash=sha256:{wheel.sha256}"


def kept_versions(lock: Path, processor: str, upgraded: list[str] | None) -> dict[str, str]:
    if upgraded == [] or not lock.exists():
        return {}
    try:
        pins = read_pins(RequirementsFile(lock, processor))
    except SetupError as error:
        raise SetupError(f"{error}\nFix the old lock, or make a new one with --upgrade.") from error
    dropped = set(map(canonicalize_name, upgraded or []))
    return {pin["name"]: pin["version"] for pin in pins if pin["name"] not in dropped}


def write_lock(
    requirements: RequirementsFile, lock_name: str, lock: Path, wheels: dict[str, Wheel]
) -> None:
    lines = [*map(option_line, source_options(requirements, requirements.find_links, lock))]
    lines += [pin_line(name, wheels[name], lock) for name in sorted(wheels)]
    source, python = Path(requirements.files[0]).name, sysconfig.get_python_version()
    draft = lock.with_name(f".{lock.name}.{os.getpid()}")
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        draft.write_text("\n".join(lines), encoding="utf-8")
        header = [f"# Generated from {source}, for Python {python}."]
        header.append(fingerprint(requirements, lock_name, draft))
        draft.write_text("\n".join([*header, *lines, ""]), encoding="utf-8")
        draft.replace(lock)
    finally:
        draft.unlink(missing_ok=True)
    print(f"Wrote {lock}: {len(wheels)} wheels.")


def why_stale(requirements: RequirementsFile, lock_name: str, lock: Path) -> str:
    if not lock.exists():
        return "it does not exist"
    if fingerprint(requirements, lock_name, lock).encode() in lock.read_bytes():
        return ""
    versions = kept_versions(lock, requirements.processor, None)
    for entry in requirements.entries:
        version = versions.get(canonicalize_name(entry.requirement.name))
        met = version in entry.requirement.specifier if version else entry.is_constraint
        if not met:
            return f"it does not satisfy {entry.requirement}"
    return "the requirements, the Python or its pins have changed since it was made"


def read_for_each(source: Path, locks: dict[str, Path]) -> dict[str, RequirementsFile]:
    """Its markers may hold for one lock's processor, and not for another's."""
    return {name: RequirementsFile(source, split_lock_name(name)[1]) for name in locks}


def check(source: Path, locks: dict[str, Path], remedy: str) -> None:
    try:
        requirements = read_for_each(source, locks)
    except SetupError as error:
        raise SetupError(f"{error}\nFiles that it includes must be in `data`.") from error
    reasons = {lock: why_stale(requirements[each], each, lock) for each, lock in locks.items()}
    if stale := [f"{lock} is stale: {reason}.\n" for lock, reason in reasons.items() if reason]:
        raise SetupError(f"{''.join(stale)}Run: {remedy}")


def update(source: Path, locks: dict[str, Path], upgraded: list[str] | None) -> None:
    """Writes no lock unless all of them resolve."""
    requirements = read_for_each(source, locks)
    if any(str(lock) in requirements[name].files[:1] for name, lock in locks.items()):
        raise SetupError(
            f"{source} would be overwritten by its own lock. Give the lock another name."
        )
    os.chdir(source.parent)
    resolved = {}
    for name, lock in locks.items():
        accelerator, processor = split_lock_name(name)
        kept = kept_versions(lock, processor, upgraded)
        resolved[name] = Resolver(requirements[name], kept).resolve(accelerator)
    for name, lock in locks.items():
        write_lock(requirements[name], name, lock, resolved[name])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("requirements", type=Path)
    parser.add_argument(
        "--lock",
        action="append",
        metavar="ACCELERATOR[-PROCESSOR]=PATH",
        help="by default NAME.txt for NAME.in",
    )
    parser.add_argument("--check", metavar="REMEDY", help="write nothing, and fail if one is stale")
    parser.add_argument(
        "--upgrade", nargs="*", metavar="NAME", help="take the newest of these, or of all"
    )
    arguments = parser.parse_args()
    named = [each.split("=", 1) for each in arguments.lock or []]
    locks = {accelerator: Path(path) for accelerator, path in named}
    locks = locks or {"": arguments.requirements.with_suffix(".txt")}
    if arguments.check:
        check(arguments.requirements, locks, arguments.check)
    else:
        absolute = {accelerator: Path(os.path.abspath(lock)) for accelerator, lock in locks.items()}
        update(arguments.requirements.absolute(), absolute, arguments.upgrade)


if __name__ == "__main__":
    run_main(main)
