"""Reads requirements files and locks. pip's own functions split them into lines and options."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from optparse import Values
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urljoin

from packaging.markers import InvalidMarker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from pip._internal.exceptions import PipError
from pip._internal.network.session import PipSession
from pip._internal.req import req_file
from pip._vendor.requests import RequestException
from processors import THIS_PROCESSOR, holds
from setup_error import SetupError

HASH_KINDS = ("sha256", "sha384", "sha512")

# A Path was relative in its file. Text keeps its ${VARIABLES}, so that we write down no secret.
Address = Path | str


@dataclass
class Entry:
    """One requirement or constraint. That of a wheel with an address is its NAME==VERSION."""

    requirement: Requirement
    address: Address | None
    hashes: list[str]
    is_constraint: bool
    where: str


def expanded(text: str) -> str:
    ((_, line),) = req_file.expand_env_variables([(0, text)])
    return str(line)


def _is_url(text: str) -> bool:
    return bool(re.match(r"[\w+]+:|\$\{", text))


def _path_of(address: str) -> str:
    """In a path that is no URL, #, ? and % are letters like any other."""
    return (
        unquote(re.split("[#?]", address)[0]).removeprefix("file:") if _is_url(address) else address
    )


def file_name(address: Address) -> str:
    return os.path.basename(address if isinstance(address, Path) else _path_of(expanded(address)))


def _split_marker(text: str) -> tuple[str, str]:
    """A bare URL may hold a semicolon, so there a space must follow the one before a marker."""
    wanted, _, marker = text.partition("; " if _is_url(text) else ";")
    return wanted.strip(), marker.strip()


def _split_address(wanted: str) -> tuple[str, str]:
    """Returns the [extras] and the address of `NAME[extras] @ ADDRESS` or `ADDRESS[extras]`."""
    if named := re.fullmatch(r"[\w.-]+\s*(\[.*?\])?\s*@\s*(.+)", wanted):
        return named[1] or "", named[2]
    address, extras = re.findall(r"^(.*?)(\[[^\]]*\])?$", wanted)[0]
    return extras, address


def _located(address: str, folder: Path) -> Address:
    path = _path_of(address)
    is_relative = not path.startswith(("/", "~", "${")) and "://" not in address
    return Path(os.path.abspath(folder / path)) if is_relative else address


class RequirementsFile:
    """A file with all that it includes. `entries` are those whose markers hold on `processor`."""

    def __init__(self, path: Path, processor: str = THIS_PROCESSOR) -> None:
        self.processor = processor
        self.files: list[str] = []
        self.entries: list[Entry] = []
        # The names of the requirements whose markers do not hold.
        self.skipped: list[str] = []
        self.index_options: list[str] = []
        self.find_links: list[Address] = []
        # Of --find-links and of wheels, in the file's order.
        self.addresses: list[Address] = []
        self._read([os.path.abspath(path)], is_constraint=False)

    def source_options(self, spell: Callable[[Path], str], links: list[Address]) -> list[str]:
        """The options that say where wheels are. `spell` writes the links that were relative."""
        spelt = [spell(link) if isinstance(link, Path) else link for link in links]
        return list(dict.fromkeys(self.index_options + [f"--find-links={link}" for link in spelt]))

    def _lines(self, name: str) -> Iterator[tuple[int, str]]:
        if "://" not in name:
            self.files.append(name)
        try:
            _, text = req_file.get_file_content(name, PipSession() if "://" in name else None)
        except (PipError, RequestException, UnicodeError) as error:
            raise SetupError(f"{name}: {error}") from error
        yield from req_file.ignore_comments(req_file.join_lines(enumerate(text.splitlines(), 1)))

    def _read(self, including: list[str], is_constraint: bool) -> None:
        name, parse = including[-1], req_file.get_line_parser(None)
        for number, line in self._lines(name):
            where, folder = f"{name}, line {number}", Path(name).parent
            try:
                text, options = parse(line if line.startswith("-") else expanded(line))
            except req_file.OptionParsingError as error:
                raise SetupError(f"{where}: {line} is not valid.\n{error.msg}") from error
            if text or options.editables:
                text = text or options.editables[0]
                written = req_file.break_args_options(line)[0] or text
                self._add_entry(text, written, options, is_constraint, folder, where)
            elif included := options.requirements or options.constraints:
                other = expanded(included[0])
                is_remote = "://" in name or "://" in other
                other = urljoin(name, other) if is_remote else os.path.abspath(folder / other)
                if other in including:
                    raise SetupError(f"{where}: {other} includes itself.")
                self._read([*including, other], is_constraint=not options.requirements)
            else:
                self._add_options(options, folder)

    def _add_options(self, options: Values, folder: Path) -> None:
        self.index_options += [f"--index-url={options.index_url}"] * bool(options.index_url)
        self.index_options += ["--no-index"] * options.no_index
        self.index_options += [f"--extra-index-url={url}" for url in options.extra_index_urls]
        self.index_options += [f"--trusted-host={host}" for host in options.trusted_hosts]
        links = [_located(link, folder) for link in options.find_links]
        self.find_links += links
        self.addresses += links

    def _wheel_address(self, address: str, folder: Path) -> Address:
        """pip runs in the first file's folder, and takes a wheel's path from there."""
        places = [_located(address, each) for each in (Path(self.files[0]).parent, folder)]
        return next((each for each in places if os.path.isfile(each)), places[0])

    def _add_entry(
        self,
        text: str,
        written: str,
        options: Values,
        is_constraint: bool,
        folder: Path,
        where: str,
    ) -> None:
        """`written` is `text` before its variables were expanded."""
        wanted, marker = _split_marker(text)
        extras, url = _split_address(wanted)
        hashes = [(kind, each) for kind in options.hashes or {} for each in options.hashes[kind]]
        address = None
        if file_name(url).endswith(".whl"):
            _, url = _split_address(_split_marker(written)[0])
            url, _, fragment = url.partition("#") if _is_url(url) else (url, "", "")
            hashes = hashes or [each for each in parse_qsl(fragment) if each[0] in HASH_KINDS]
            address = self._wheel_address(url, folder)
            self.addresses.append(address)
        try:
            if not holds(marker, self.processor):
                self.skipped += re.findall(r"^\w[\w.-]*", wanted)
                return
            if address:
                name, version, _, _ = parse_wheel_filename(file_name(address))
                wanted = f"{name}{extras}=={version}"
            requirement = Requirement(wanted)
            if requirement.url:
                raise InvalidRequirement("The address does not end in a wheel's name.")
        except (InvalidMarker, InvalidRequirement, InvalidWheelFilename) as error:
            raise SetupError(
                f"{where}: {written} is neither a requirement nor a wheel. Nothing is built from"
                " source: for a folder, an archive or a repository, make a wheel with `pip wheel`,"
                f" and name that.\n{error}"
            ) from error
        digests = sorted(f"{kind}:{digest.lower()}" for kind, digest in hashes)
        self.entries.append(Entry(requirement, address, digests, is_constraint, where))
