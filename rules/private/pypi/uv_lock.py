"""Chooses from a uv.lock the wheels that `uv sync` would install for the running Python."""

import hashlib
import platform
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from pinned_pip import Pin
from processors import holds, wheel_tags
from requirements_file import file_name
from setup_error import SetupError

Table = dict[str, Any]


def _is_local_project(package: Table) -> bool:
    """Its sources are in the workspace, so Bazel builds them."""
    return bool(package["source"].keys() & {"directory", "editable", "virtual"})


def _needed(lock: Table, processor: str) -> Iterator[tuple[Table, str]]:
    """Each package with "" and with each of its extras, that the projects or their groups reach."""
    packages: list[Table] = lock.get("package", [])
    members = lock.get("manifest", {}).get("members")
    projects = [
        each
        for each in packages
        if _is_local_project(each)
        and (each["name"] in members if members else "." in each["source"].values())
    ]
    waiting = [{key: each[key] for key in ("name", "source")} for each in projects]
    for project in projects:
        for kind in ("optional-dependencies", "dev-dependencies"):
            waiting += [need for group in project.get(kind, {}).values() for need in group]
    seen = set()
    for need in waiting:
        if not holds(need.get("marker"), processor):
            continue
        # uv adds the version and the source where the name alone would not tell.
        keys = need.keys() & {"name", "source", "version"}
        package = next(each for each in packages if all(each.get(k) == need[k] for k in keys))
        for extra in ["", *need.get("extra", [])]:
            if (id(package), extra) not in seen:
                seen.add((id(package), extra))
                by_extra = package.get("optional-dependencies", {})
                waiting += by_extra.get(extra, []) if extra else package.get("dependencies", [])
                yield package, extra


def _pin(package: Table, path: Path, processor: str) -> Pin:
    ranks = {tag: rank for rank, tag in reversed(list(enumerate(wheel_tags(processor))))}
    source, fitting = package["source"], []
    for wheel in package.get("wheels", []):
        local = Path(
            path.parent, source.get("registry", ""), wheel.get("path") or source.get("path", "")
        )
        address = wheel.get("url") or source.get("url") or local.absolute().as_uri()
        if tags := parse_wheel_filename(file_name(address))[3] & ranks.keys():
            fitting.append((min(ranks[tag] for tag in tags), address, wheel.get("hash")))
    if not fitting:
        raise SetupError(
            f"{path} has no wheel of {package['name']} for this Python on {processor}. Nothing is"
            " built from source: leave the package out, or make a wheel with `pip wheel`, and lock"
            " that."
        )
    _, address, digest = min(fitting, key=lambda each: each[0])
    if not digest and address.startswith("file:"):
        # uv writes no hash for a wheel in a folder.
        with open(url2pathname(urlparse(address).path), "rb") as file:
            digest = "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
    if not digest:
        raise SetupError(
            f"{path} has no hash for {file_name(address)}, as its index gives none. Use another"
            " index, or let torch_locks make a lock."
        )
    name, version = canonicalize_name(package["name"]), package["version"]
    return Pin(
        name=name, version=version, extras=[], hashes=[digest], address=address, pip_options=[]
    )


def read_uv_lock(path: Path, processor: str) -> tuple[list[Pin], list[str]]:
    """Returns the pins, for all the projects' extras and groups, and every name in the lock."""
    pins: dict[str, Pin] = {}
    try:
        lock = tomllib.loads(path.read_text("utf-8-sig"))
        if lock["version"] != 1:
            raise SetupError(f"{path} has version {lock['version']}, and only 1 can be read.")
        if lock.get("conflicts"):
            raise SetupError(
                f"{path} has extras or groups that conflict, so it is several locks. Write the one"
                " that you mean with `uv export --extra NAME -o pylock.NAME.toml`, and name that."
            )
        pythons = SpecifierSet(lock.get("requires-python", ""))
        if not pythons.contains(platform.python_version(), prereleases=True):
            raise SetupError(
                f"{path} is for Python {pythons}, and this is {platform.python_version()}."
                " Set `python_version`."
            )
        for package, extra in _needed(lock, processor):
            if not _is_local_project(package):
                pin = pins.setdefault(package["name"], _pin(package, path, processor))
                pin["extras"] += [extra] * bool(extra)
        # uv has resolved it, so whatever a wheel requires beyond these was overridden.
        overridden = lock.get("manifest", {}).get("overrides", [])
        names = [each["name"] for each in [*lock.get("package", []), *overridden]]
    except (KeyError, OSError, StopIteration, RuntimeError, ValueError) as error:
        raise SetupError(f"{path} is not a valid uv.lock: {error!r}") from error
    return list(pins.values()), names + lock.get("manifest", {}).get("excludes", [])
