"""The option save_memory: parts of torch that serving does not need load when first used."""

import contextlib
import importlib
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# `import torch` takes these with `from torch import NAME`. Only the first has side effects that
# matter: it registers Python kernels for meta tensors.
_POSTPONED = ("_meta_registrations", "distributions", "export")
# These come with the kernels.
_DECOMPOSITIONS = ("_decomp", "_prims", "_refs")
# Whatever traces, as torch.compile and torch.export do, imports one of these first.
_NEED_KERNELS = {
    f"torch.{name}" for name in (*_DECOMPOSITIONS, "_dynamo", "fx.experimental.symbolic_shapes")
}


class _OnFirstUse:
    """`torch.NAME` while torch is imported, so that `from torch import NAME` stops there."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(f"torch.{self._name}"), attribute)


class _KernelsFirst:
    """A finder and loader that imports the kernels before any module that needs them."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _NEED_KERNELS else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        # An import returns what is in sys.modules when this ends.
        del sys.modules[module.__name__]
        load_kernels()
        importlib.import_module(module.__name__)


_kernels_first = _KernelsFirst()


@contextlib.contextmanager
def postponing(torch: ModuleType) -> Iterator[None]:
    """Around the running of torch/__init__.py."""
    names = vars(torch)
    names.update({name: _OnFirstUse(name) for name in _POSTPONED})
    yield
    for name in _POSTPONED:
        if type(names[name]) is _OnFirstUse:
            del names[name]
    torch._lazy_modules.update(_POSTPONED, _DECOMPOSITIONS)  # which it imports when they are named
    sys.meta_path.insert(0, _kernels_first)


def load_kernels() -> None:
    if _kernels_first in sys.meta_path:
        sys.meta_path.remove(_kernels_first)
        importlib.import_module("torch._meta_registrations")
