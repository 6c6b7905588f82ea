"""Imports the best variant of a torch_extension whose module has {variant} in its name."""

import importlib
import importlib.util
from collections.abc import Sequence
from types import ModuleType

import torch

__all__ = ["import_best", "usable_variants"]


def usable_variants() -> list[str]:
    """Returns the variants that this process can load, best first."""
    gpu = "rocm" if torch.version.hip else "cuda" if torch.version.cuda else None
    if not gpu:
        return ["cpu"]
    # Unlike is_available(), counting leaves the process able to fork.
    return [gpu, "cpu"] if torch.cuda.device_count() else ["cpu", gpu]


def _was_built(name: str) -> bool:
    package = name.rpartition(".")[0]
    return (not package or _was_built(package)) and importlib.util.find_spec(name) is not None


def import_best(pattern: str, prefer: Sequence[str] = ()) -> ModuleType:
    """Imports the best variant that was built. One that fails to load is an error.

    `pattern` is the target's `module`. `prefer` names variants to try first, such as a vendor's.
    """
    if "{variant}" not in pattern:
        raise ValueError(f"{pattern!r} has no {{variant}}. Give the target's `module` unchanged.")
    names = [pattern.replace("{variant}", variant) for variant in [*prefer, *usable_variants()]]
    for name in names:
        if _was_built(name):
            return importlib.import_module(name)
    raise ModuleNotFoundError(
        f"No variant of {pattern} suits torch {torch.__version__}: tried {', '.join(names)}."
        " Add the extension to deps, and check the accelerator and variants flags.",
        name=names[0],
    )
