"""Reads the lines to classify."""

import io
import os
from pathlib import Path


def read_lines(path: bytes) -> list[str]:
    """The lines of a UTF-8 file, or of the shipped sample if `path` is empty."""
    file = Path(os.fsdecode(path)) if path else Path(__file__).with_name("sample.txt")
    try:
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise OSError(f"Cannot read {file.absolute()}: {error.strerror}. Check --input.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{file}, line {line}, is not UTF-8. Save the file as UTF-8.") from None
    # Not splitlines(), which also splits at form feeds and Unicode separators.
    return [line.removesuffix("\n") for line in io.StringIO(text)]
