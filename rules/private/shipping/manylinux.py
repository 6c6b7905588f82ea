"""Checks libraries against a manylinux tag, which is a promise about the system that they need."""

import re
from collections.abc import Collection

from linked_file import PROCESSORS, Linked
from setup_error import SetupError

# The newest symbol versions that systems with glibc 2.N have, from that N on.
NEWEST_VERSIONS = {
    28: {"CXXABI": "1.3.11", "GCC": "7.0.0", "GLIBCXX": "3.4.24", "ZLIB": "1.2.9"},
    31: {"CXXABI": "1.3.12", "GLIBCXX": "3.4.28"},
    34: {"CXXABI": "1.3.13", "GLIBCXX": "3.4.29"},
    35: {"GCC": "12.0.0", "GLIBCXX": "3.4.30"},
    37: {"ZLIB": "1.2.12"},
    39: {"CXXABI": "1.3.15", "GCC": "14.0.0", "GLIBCXX": "3.4.33"},
}
OLDEST_GLIBC = min(NEWEST_VERSIONS)
SYSTEM_LIBRARIES = re.compile(
    r"ld-linux-(x86-64\.so\.2|aarch64\.so\.1)"
    r"|lib(c|m|stdc\+\+|X11|Xext|ICE|SM)\.so\.6|lib(dl|resolv)\.so\.2"
    r"|lib(anl|atomic|expat|gcc_s|GL|mvec|nsl|rt|util|Xrender|z)\.so\.1"
    r"|lib(pthread|g(lib|object|thread)-2\.0)\.so\.0"
)
# These come with a GPU's driver, and no wheel may carry them.
DRIVER_LIBRARIES = ("libcuda.so.1", "libnvidia-ml.so.1")


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


def glibc_for(symbol_version: str) -> int | None:
    """The lowest N of a manylinux_2_N with this symbol version, or None if none is known."""
    if symbol_version == "GLIBC_ABI_DT_RELR":
        return 36
    match = re.fullmatch(r"(GLIBC|GLIBCXX|CXXABI|GCC|ZLIB)_([\d.]+)", symbol_version)
    if not match:
        return None if symbol_version.startswith("GLIBC_") else OLDEST_GLIBC
    family, numbers = match[1], _numbers(match[2])
    if family == "GLIBC":
        return max(numbers[1], OLDEST_GLIBC)
    fitting = (n for n, new in NEWEST_VERSIONS.items() if numbers <= _numbers(new.get(family, "0")))
    return next(fitting, None)


def check_platform(tag: str, libraries: dict[str, Linked], supplied: Collection[str]) -> None:
    """`supplied` names the libraries of the wheel itself, and those that come with torch."""
    processor = next((each for each in PROCESSORS.values() if tag.endswith(each)), "x86_64")
    for place, library in libraries.items():
        if library.processor() != processor:
            raise SetupError(
                f"{place} is for {library.processor()}, but the wheel's tag is {tag}."
                " Choose that file with a select() on the processor."
            )
    if tag == f"linux_{processor}":
        return
    promised = re.fullmatch(rf"manylinux_2_(\d+)_{processor}", tag)
    if not promised or int(promised[1]) < OLDEST_GLIBC:
        raise SetupError(
            f"platform_tag: {tag!r} is not supported. Write linux_{processor}, or"
            f" manylinux_2_N_{processor} with N from {OLDEST_GLIBC} up, as torch needs."
        )
    needs = []
    for place, library in libraries.items():
        for name in library.needed():
            if name not in (*supplied, *DRIVER_LIBRARIES) and not SYSTEM_LIBRARIES.fullmatch(name):
                raise SetupError(
                    f"{place} needs {name}, which {tag} does not promise. Link it statically, make"
                    " it a cc_import so that the wheel carries it, or set `platform_tag` to"
                    f" linux_{processor}."
                )
        for name, version in library.needed_versions():
            if name in supplied:
                continue
            if (glibc := glibc_for(version)) is None:
                raise SetupError(
                    f"{place} needs {version}, which is newer than every known manylinux policy."
                    f" Build with an older toolchain, or set `platform_tag` to linux_{processor}."
                )
            needs.append((glibc, version, place))
    if needs and max(needs)[0] > int(promised[1]):
        glibc, version, place = max(needs)
        raise SetupError(
            f"{place} needs {version}, which {tag} does not promise. Set `platform_tag` to"
            f" manylinux_2_{glibc}_{processor}, or build with an older toolchain and C library."
        )
