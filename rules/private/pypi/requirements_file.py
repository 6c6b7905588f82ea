"""Reads requirements files and locks, with pip's own parser."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest import mock
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from pip._internal.exceptions import PipError
from pip._internal.network.session import PipSession
from pip._internal.req import req_file
from setup_error import SetupError

INCLUDES = ("-r", "--requirement", "-c", "--constraint")
expand_variables = req_file.expand_env_variables


@dataclass
class Entry:
    """One requirement or constraint. A wheel that a line names directly is its NAME==VERSION."""

    requirement: Requirement
    hashes: list[str]
    is_constraint: bool
    where: str

    def applies(self) -> bool:
        return not self.requirement.marker or self.requirement.marker.evaluate({"extra": ""})


def expand_except_in_addresses(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """${TOKEN} in an address stays as it is, so that no secret gets into a file of ours."""
    for number, line in lines:
        is_address = line.startswith("-") or "://" in line
        if is_address and not line.startswith(INCLUDES):
            yield number, line
        else:
            yield from expand_variables([(number, line)])


class RequirementsFile(req_file.RequirementsFileParser):
    """A file with all that it includes."""

    def __init__(self, path: Path) -> None:
        super().__init__(PipSession(), req_file.get_line_parser(None))
        self.files: list[str] = []
        self.entries: list[Entry] = []
        self._options: list[str] = []
        self._links: list[Path | str] = []
        try:
            with mock.patch.object(req_file, "expand_env_variables", expand_except_in_addresses):
                lines = list(self.parse(str(path), constraint=False))
        except (PipError, UnicodeError) as error:
            raise SetupError(f"{path}: {error}") from error
        for line in lines:
            self._add_options(line)
            if line.requirement:
                self._add_entry(line)

    def source_options(self, spell: Callable[[Path], str]) -> list[str]:
        """The options that say where wheels are. `spell` writes those that were relative."""
        links = [spell(link) if isinstance(link, Path) else link for link in self._links]
        return list(dict.fromkeys(self._options + [f"--find-links={link}" for link in links]))

    def _parse_file(
        self, filename: str, constraint: bool
    ) -> Generator[req_file.ParsedLine, None, None]:
        if "://" not in filename:
            self.files.append(os.path.abspath(filename))
        yield from super()._parse_file(filename, constraint)

    def _add_options(self, line: req_file.ParsedLine) -> None:
        self._options += [f"--index-url={line.opts.index_url}"] * bool(line.opts.index_url)
        self._options += ["--no-index"] * line.opts.no_index
        self._options += [f"--extra-index-url={url}" for url in line.opts.extra_index_urls]
        self._options += [f"--trusted-host={host}" for host in line.opts.trusted_hosts]
        for place in line.opts.find_links:
            self._add_link(place, line)

    def _add_link(self, place: str, line: req_file.ParsedLine) -> None:
        is_relative = not urlsplit(place).scheme and not place.startswith(("/", "~", "${"))
        path = Path(os.path.abspath(Path(line.filename).parent / place))
        self._links.append(path if is_relative else place)

    def _add_entry(self, line: req_file.ParsedLine) -> None:
        where, text = f"{line.filename}, line {line.lineno}", line.requirement
        try:
            if text.partition(";")[0].strip().endswith(".whl") and " @ " not in text:
                place, _, marker = text.partition(";")
                requirement = Requirement(f"unnamed; {marker}" if marker else "unnamed")
                requirement.url = place.strip()
            else:
                requirement = Requirement(text)
            if requirement.url:
                file_name = unquote(urlsplit(requirement.url).path).rpartition("/")[2]
                name, version, _, _ = parse_wheel_filename(file_name)
                self._add_link(requirement.url, line)
                requirement.name, requirement.url = name, None
                requirement.specifier &= f"=={version}"
        except (InvalidRequirement, InvalidWheelFilename) as error:
            raise SetupError(
                f"{where}: {text} is neither a requirement nor a wheel. Nothing is built from"
                " source: for a folder, an archive or a repository, make a wheel with `pip wheel`,"
                f" and name that.\n{error}"
            ) from error
        hashes = [
            f"{kind}:{digest.lower()}"
            for kind, digests in (line.opts.hashes or {}).items()
            for digest in digests
        ]
        self.entries.append(Entry(requirement, sorted(hashes), line.constraint, where))
