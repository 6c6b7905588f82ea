"""What a lock's markers and its wheels' tags are compared with, for each processor."""

import platform
from collections.abc import Iterable

from packaging import tags
from packaging.markers import Marker

# A lock's name ends in any other, as "cpu-aarch64" does.
UNNAMED_PROCESSOR = "x86_64"
THIS_PROCESSOR = platform.machine()

_PORTABLE_GLIBC = 28
_NEWEST_GLIBC = 50


def split_lock_name(name: str) -> tuple[str, str]:
    """Returns the accelerator and the processor."""
    accelerator, _, processor = name.partition("-")
    return accelerator, processor or UNNAMED_PROCESSOR


def holds(marker: str | Marker | None, processor: str, extra: str = "") -> bool:
    environment = {"extra": extra, "platform_machine": processor}
    return not marker or Marker(str(marker)).evaluate(environment)


def _manylinux(minors: Iterable[int], processor: str) -> list[str]:
    return [f"manylinux_2_{minor}_{processor}" for minor in minors]


def portable_platforms(processor: str) -> list[str]:
    """Those of wheels for glibc 2.28 and older, so that a lock holds on every supported system."""
    by_year = [f"manylinux{year}_{processor}" for year in (2014, 2010, 1)]
    return [*_manylinux(range(_PORTABLE_GLIBC, 4, -1), processor), *by_year, f"linux_{processor}"]


def platforms(processor: str) -> list[str]:
    """The best comes first. For another machine, whose glibc is unknown, that is a portable one."""
    if processor == THIS_PROCESSOR:
        return list(tags.platform_tags())
    newer = _manylinux(range(_PORTABLE_GLIBC + 1, _NEWEST_GLIBC), processor)
    return portable_platforms(processor) + newer


def wheel_tags(processor: str) -> list[tags.Tag]:
    """Those that the running Python's version takes on that processor, the best first."""
    of_processor = platforms(processor)
    interpreter = f"cp{tags.interpreter_version()}"
    return [
        *tags.cpython_tags(platforms=of_processor),
        *tags.compatible_tags(interpreter=interpreter, platforms=of_processor),
    ]
