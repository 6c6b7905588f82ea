"""Puts a wheel's files where pip would, with no path of this machine in any of them."""

import importlib.metadata
import io
import posixpath
import stat
import sysconfig
import zipfile
from pathlib import Path

from bytecode import compile_sources
from installer.destinations import SchemeDictionaryDestination
from installer.records import RecordEntry
from installer.scripts import Script


def distribution_of(archive: zipfile.ZipFile) -> tuple[str, importlib.metadata.Distribution]:
    """Returns the name of the .dist-info folder, and what that holds."""
    folders = {member.partition("/")[0] for member in archive.namelist()}
    info = min(folder for folder in folders if folder.endswith(".dist-info"))
    return info, importlib.metadata.PathDistribution(zipfile.Path(archive, info + "/"))


def _scheme_and_path(member: str) -> tuple[str, str]:
    """As for pip, any top folder that ends in .data counts, however the rest is spelt."""
    top, _, rest = posixpath.normpath(member).partition("/")
    if not top.endswith(".data"):
        return "purelib", posixpath.normpath(member)
    scheme, _, path = rest.partition("/")
    return "purelib" if scheme == "platlib" else scheme, path


def unpack(archive: zipfile.ZipFile, prefix: Path) -> Path:
    """Returns site-packages. Raises ValueError for a wheel that pip would refuse too."""
    info, distribution = distribution_of(archive)
    site = prefix / "lib" / Path(sysconfig.get_path("stdlib")).name / "site-packages"
    folders = {
        "purelib": str(site),
        "headers": str(prefix / "include" / info.partition("-")[0]),
        "scripts": str(prefix / "bin"),
        "data": str(prefix),
    }
    destination = SchemeDictionaryDestination(
        folders, "/usr/bin/env rules_pytorch_python", "posix", overwrite_existing=True
    )
    # Of two files for one place the later stays: data after the rest, and entry points last.
    records = {}
    members = [member for member in archive.infolist() if not member.is_dir()]
    for member in sorted(members, key=lambda each: each.filename.split("/")[0].endswith(".data")):
        scheme, path = _scheme_and_path(member.filename)
        if scheme not in folders or not path:
            raise ValueError(f"{member.filename} is not in one of the folders that .data allows")
        mode = member.external_attr >> 16
        is_program = stat.S_ISREG(mode) and bool(mode & 0o111)
        with archive.open(member) as stream:
            records[scheme, path] = destination.write_file(scheme, path, stream, is_program)
    for section in ("console", "gui"):
        for script in distribution.entry_points.select(group=f"{section}_scripts"):
            if not script.pattern.match(script.value) or not script.attr:
                raise ValueError(f"the script {script.name} names no function")
            # write_script would take the two words of our first line for one path.
            _, text = Script(script.name, script.module, script.attr, section).generate(
                "python", "posix"
            )
            written = destination.write_file("scripts", script.name, io.BytesIO(text), True)
            records["scripts", script.name] = written

    (site / info / "INSTALLER").write_text("rules_pytorch\n")
    for path in (f"{info}/INSTALLER", f"{info}/RECORD"):
        records["purelib", path] = RecordEntry(path, None, None)
    listed = [(scheme, record) for (scheme, _), record in records.items()]
    destination.finalize_installation("purelib", f"{info}/RECORD", listed)
    compile_sources(sorted(path for path in site.rglob("*.py") if path.is_file()), site)
    return site
