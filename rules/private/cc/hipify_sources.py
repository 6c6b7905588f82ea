"""Translates CUDA sources to HIP. Usage: HIPIFY_PACKAGE [SOURCE OUTPUT]...

torch's hipify follows links, writes beside its inputs, renames files and rewrites the includes of
those that it knows. So it sees one copy at a time, and every file keeps its name.
"""

import contextlib
import importlib
import io
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType


def load_hipify(package: Path) -> ModuleType:
    """As a top-level package, which spares importing torch."""
    sys.path.append(str(package.parent))
    return importlib.import_module(f"{package.name}.hipify_python")


def translate(hipify: ModuleType, source: Path, output: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        copy = str(shutil.copyfile(source, Path(folder, f"rules_pytorch_input{source.suffix}")))
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            results = hipify.hipify(
                project_directory=folder,
                output_directory=folder,
                extra_files=[copy],
                # hipcc takes <<<...>>> as it is, and torch's rewriting of it garbles valid code.
                hip_clang_launch=True,
                hipify_extra_files_only=True,
                is_pytorch_extension=True,
                show_progress=False,
            )
        shutil.copyfile(results[copy].hipified_path or copy, output)


def file_pairs(source: Path, output: Path) -> Iterator[tuple[Path, Path]]:
    if source.is_dir():
        output.mkdir(parents=True, exist_ok=True)
        for below in source.iterdir():
            yield from file_pairs(below, output / below.name)
    else:
        yield source, output


def main() -> None:
    package, *files = map(Path, sys.argv[1:])
    hipify = load_hipify(package)
    named = zip(files[::2], files[1::2], strict=True)
    for source, output in (pair for each in named for pair in file_pairs(*each)):
        try:
            translate(hipify, source, output)
        except UnicodeDecodeError as error:
            sys.exit(f"hipify reads only UTF-8, and {source} is not: {error}. Convert the file.")


if __name__ == "__main__":
    main()
