"""Completes the pinned Python in prefix/, and describes it as python.json.

It may be for another processor, so this only reads its files. It runs in one of the same version.
"""

import runpy
import sysconfig
from pathlib import Path

from bytecode import compile_sources
from linked_file import mapped
from probe_python import Installation, describe, is_carried, write_description
from setup_error import run_main

PREFIX = Path("prefix").absolute()

# The pinned Python is installed as if into /usr. With this, sysconfig names its real folders.
FOLLOW_PREFIX = """
import sys

for _name in (
    "BINDIR BINLIBDEST CONFINCLUDEDIR CONFINCLUDEPY DESTLIB DESTSHARED INCLUDEDIR INCLUDEPY"
    " LIBDEST LIBDIR LIBPC LIBPL MACHDESTLIB SCRIPTDIR datarootdir exec_prefix prefix"
).split():
    if build_time_vars.get(_name, "").startswith("/usr"):
        build_time_vars[_name] = sys.base_prefix + build_time_vars[_name].removeprefix("/usr")
"""


def needed_libraries(binaries: list[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    waiting = list(binaries)
    for binary in waiting:
        for name in filter(is_carried, mapped(binary).needed()):
            if name not in found and (path := PREFIX / "lib" / name).exists():
                found[name] = path
                waiting.append(path)
    return found


def main() -> None:
    name = f"python{sysconfig.get_python_version()}"
    stdlib = PREFIX / "lib" / name
    (settings,) = stdlib.glob("_sysconfigdata__linux_*.py")
    installation = Installation(
        executable=PREFIX / "bin" / name,
        extension_suffix=runpy.run_path(str(settings))["build_time_vars"]["EXT_SUFFIX"],
        headers=PREFIX / "include" / name,
        libpython=PREFIX / "lib" / f"lib{name}.so.1.0",
        stdlib=stdlib,
    )
    description = describe(installation, needed_libraries)
    for module in stdlib.glob("_sysconfigdata*.py"):
        with module.open("a") as source:
            source.write(FOLLOW_PREFIX)
    sources = [PREFIX / path for path in description["library_files"] if path.endswith(".py")]
    compile_sources(sources, PREFIX)
    write_description(description)


if __name__ == "__main__":
    run_main(main)
