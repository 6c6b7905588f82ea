"""Reads the lines to classify."""

import io
import os
from pathlib import Path


def read_lines(path: bytes) -> list[tuple[int, str]]:
    """The numbered lines of a UTF-8 file, but for blank ones. An empty `path` is the sample."""
    file = Path(os.fsdecode(path)) if path else Path(__file__).with_name("sample.txt")
    try:
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise OSError(f"Cannot read {file.absolute()}: {error.strerror}. Check --input.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{file}, line {line}, is not UTF-8. Save the file as UTF-8.") from None
    # Not splitlines(), which also splits at form feeds and Unicode separators.
    numbered = enumerate(io.StringIO(text), start=1)
    return [(number, line.removesuffix("\n")) for number, line in numbered if line.strip()]
