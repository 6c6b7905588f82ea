"""Prints, as JSON, the wheels that a lock pins for the running Python."""

import json
import sys
from pathlib import Path
from typing import TypedDict

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from pip._internal.exceptions import InstallationError
from pip._internal.network.session import PipSession
from pip._internal.req.req_file import ParsedLine, RequirementsFileParser, get_line_parser
from setup_error import SetupError, run_main


class Pin(TypedDict):
    name: str
    version: str
    hashes: list[str]
    pip_options: list[str]


def index_options(line: ParsedLine, default_index: str) -> list[str]:
    options = [f"--index-url={line.opts.index_url}"] * (line.opts.index_url != default_index)
    options += ["--no-index"] * line.opts.no_index
    options += [f"--extra-index-url={url}" for url in line.opts.extra_index_urls]
    options += [f"--trusted-host={host}" for host in line.opts.trusted_hosts]
    for place in line.opts.find_links:
        beside_lock = Path(line.filename).parent / place
        options.append(f"--find-links={beside_lock if beside_lock.exists() else place}")
    return options


def parse_pin(line: ParsedLine, pip_options: list[str]) -> Pin | None:
    """Returns None for a requirement whose marker leaves out this Python."""
    where = f"{line.filename}, line {line.lineno}"
    try:
        requirement = Requirement(line.requirement or "")
    except InvalidRequirement as error:
        raise SetupError(f"{where}: {error}") from error
    if requirement.marker and not requirement.marker.evaluate():
        return None
    versions = [s.version for s in requirement.specifier if s.operator in ("==", "===")]
    if len(versions) != 1 or "*" in versions[0]:
        raise SetupError(f"{where}: {requirement} is not pinned. Write NAME==VERSION.")
    hashes = [
        f"{kind}:{digest}" for kind, each in (line.opts.hashes or {}).items() for digest in each
    ]
    if not hashes:
        raise SetupError(f"{where}: {requirement} has no hash. Add --hash=sha256:DIGEST.")
    name = canonicalize_name(requirement.name)
    return Pin(name=name, version=versions[0], hashes=sorted(hashes), pip_options=pip_options)


def read_lock(lock: Path) -> list[Pin]:
    parse_line = get_line_parser(None)
    default_index = parse_line("")[1].index_url
    try:
        lines = list(RequirementsFileParser(PipSession(), parse_line).parse(str(lock), False))
    except InstallationError as error:
        raise SetupError(f"{lock}: {error}") from error
    options = [option for line in lines for option in index_options(line, default_index)]
    pins: dict[str, Pin] = {}
    for line in lines:
        pin = parse_pin(line, options) if line.requirement and not line.constraint else None
        if pin and pins.setdefault(pin["name"], pin) != pin:
            raise SetupError(
                f"{line.filename}, line {line.lineno}: {pin['name']} is pinned twice. Keep one."
            )
    return list(pins.values())


if __name__ == "__main__":
    run_main(lambda: print(json.dumps(read_lock(Path(sys.argv[1])))))
