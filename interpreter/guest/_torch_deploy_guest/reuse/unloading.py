"""Forgets modules, so that the next import reads their files again."""

import importlib
import sys
from collections.abc import Iterable

from _torch_deploy_guest.reuse import lasting


def unload(packages: Iterable[str] | None = None) -> None:
    """Forgets these packages with their submodules, or all. Those that have to last stay.

    Objects that came from the old modules go on working.
    """
    prefixes = "" if packages is None else tuple(f"{name}." for name in packages)
    for name in list(sys.modules):
        stays = name in lasting.modules and name.partition(".")[0] in lasting.packages
        if stays or not f"{name}.".startswith(prefixes):
            continue
        module = sys.modules.pop(name)
        package, _, last = name.rpartition(".")
        siblings = getattr(sys.modules.get(package), "__dict__", {})
        if last in siblings and siblings[last] is module:
            del siblings[last]
    if linecache := sys.modules.get("linecache"):
        linecache.checkcache()
    importlib.invalidate_caches()
