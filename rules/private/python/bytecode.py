"""Compiles fetched Python files, to the same bytes on every machine."""

import contextlib
import py_compile
from collections.abc import Iterable
from pathlib import Path


def compile_sources(sources: Iterable[Path], root: Path) -> None:
    """Unlike compileall, this fails when it cannot write."""
    for source in sources:
        # Some wheels ship files that only newer Pythons compile.
        with contextlib.suppress(py_compile.PyCompileError):
            py_compile.compile(
                str(source),
                dfile=str(source.relative_to(root)),
                doraise=True,
                # Bazel does not keep modification times.
                invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
            )
