"""Installs conda-forge packages from a lock, or writes such a lock.

A lock has one package a line, as sha256sum prints it: `SHA256  SUBDIR/FILE_NAME`.
"""

import argparse
import asyncio
import os
import tempfile
from pathlib import Path

import rattler
import rattler.exceptions
from setup_error import SetupError, check_for_full_disk, run_main

CHANNEL_VARIABLE = "RULES_PYTORCH_CONDA_CHANNEL"

# Conda writes the install prefix into some files. These fixed ones make the files the same on
# every machine, and lead to the system's certificates (/etc/ssl), terminfo and time zones.
PORTABLE_PREFIXES = {"openssl": "/etc"}
DEFAULT_PORTABLE_PREFIX = "/usr"


def channel() -> rattler.Channel:
    return rattler.Channel(os.environ.get(CHANNEL_VARIABLE) or "conda-forge")


def parse_pin(line: str) -> rattler.RepoDataRecord:
    digest, path = line.split()
    subdir, file_name = path.split("/")
    name, version, build = file_name.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
    package = rattler.PackageRecord(
        name, version, rattler.BuildString(build), 0, subdir, sha256=bytes.fromhex(digest)
    )
    base = channel().base_url
    return rattler.RepoDataRecord(package, file_name, base + path, base)


async def install(lock: Path, prefix: Path, portable: bool) -> None:
    groups: dict[str | None, list[rattler.RepoDataRecord]] = {}
    for line in lock.read_text().splitlines():
        if not line.startswith("#"):
            record = parse_pin(line)
            written = PORTABLE_PREFIXES.get(record.name.normalized, DEFAULT_PORTABLE_PREFIX)
            groups.setdefault(written if portable else None, []).append(record)
    prefix.mkdir(parents=True, exist_ok=True)
    # A cache of its own: the installed files are hard links into it.
    with tempfile.TemporaryDirectory(dir=prefix.parent) as cache:
        wanted: list[rattler.RepoDataRecord] = []
        for written_prefix, records in groups.items():
            wanted += records
            try:
                await rattler.install(
                    wanted,
                    prefix,
                    cache_dir=Path(cache),
                    # Unlike the one it has otherwise, this retries, and reads .netrc.
                    client=rattler.Client.default_client(),
                    show_progress=False,
                    alternative_target_prefix=written_prefix,
                )
            except rattler.exceptions.InstallerError as error:
                check_for_full_disk(str(error))
                raise SetupError(
                    f"Could not install {lock.name} from conda-forge: {error}\n"
                    f"Check the network, or name a mirror in {CHANNEL_VARIABLE}."
                ) from error


async def write_lock(lock: Path, specs: list[str], omitted: list[str], subdir: str) -> None:
    system = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in [("__glibc", "2.28"), ("__linux", "4.18"), ("__unix", "0")]
    ]
    try:
        records = await rattler.solve(
            [channel()],
            specs,
            platforms=[rattler.Subdir(subdir), "noarch"],
            virtual_packages=system,
        )
    except (rattler.exceptions.GatewayError, rattler.exceptions.SolverError) as error:
        raise SetupError(f"conda-forge has no {' '.join(specs)} for {subdir}: {error}") from error
    pins = [
        f"{record.sha256.hex()}  {record.subdir}/{record.file_name}\n"
        for record in sorted(records, key=lambda record: record.file_name)
        if record.sha256 and record.name.normalized not in omitted
    ]
    recipe = " ".join([*specs, *(f"--omit={name}" for name in omitted)])
    lock.write_text(f"# Generated from: {recipe}\n" + "".join(pins))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    installing = commands.add_parser("install")
    installing.add_argument("lock", type=Path)
    installing.add_argument("prefix", type=Path)
    installing.add_argument("--portable", action="store_true", help="write no path of this machine")
    locking = commands.add_parser("lock")
    locking.add_argument("lock", type=Path)
    locking.add_argument("specs", nargs="+")
    locking.add_argument("--omit", action="append", default=[], help="a dependency to leave out")
    locking.add_argument("--subdir", default="linux-64", help="or linux-aarch64")
    arguments = parser.parse_args()
    if arguments.command == "install":
        asyncio.run(install(arguments.lock, arguments.prefix.absolute(), arguments.portable))
    else:
        asyncio.run(write_lock(arguments.lock, arguments.specs, arguments.omit, arguments.subdir))


if __name__ == "__main__":
    run_main(main)
