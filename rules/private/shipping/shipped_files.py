"""What bundles and wheels need to know of a file, from its bytes alone."""

from linked_file import ELF_MAGIC


def file_mode(contents: bytes) -> int:
    """Not the file's own mode: a remote worker marks every input executable."""
    return 0o755 if contents.startswith((ELF_MAGIC, b"#!")) else 0o644
