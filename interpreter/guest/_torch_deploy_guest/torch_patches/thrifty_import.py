"""Savings during `import torch` that change nothing that it makes."""

import contextlib
import gc
import sys
from collections.abc import Iterator

_NEVER = 1 << 30


class _SourceDropper:
    """A finder that finds nothing. torch reads 2 MB of its own sources, each for one module."""

    def find_spec(self, *request: object) -> None:
        cache = getattr(sys.modules.get("linecache"), "cache", {})
        for path, entry in list(cache.items()):
            if len(entry) > 1 and entry[1]:  # It has a time of change, so it can be read again.
                cache.pop(path, None)


@contextlib.contextmanager
def thrifty_import() -> Iterator[None]:
    thresholds, dropper = gc.get_threshold(), _SourceDropper()
    # Full collections would take a tenth of the time, and find next to nothing.
    gc.set_threshold(*thresholds[:2], _NEVER)
    sys.meta_path.insert(0, dropper)
    try:
        yield
    finally:
        sys.meta_path.remove(dropper)
        gc.set_threshold(*thresholds)
        if inspect := sys.modules.get("inspect"):  # Its cache has two paths for every module.
            inspect.modulesbyfile.clear()
            inspect._filesbymodname.clear()
