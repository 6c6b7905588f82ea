"""Changes the names in a library where they lie, so none can grow.

A linker stores a name inside another that ends with it, which an edit must leave whole.
"""

from linked_file import SEARCH_PATH_TAGS, Linked


def _names(library: Linked) -> set[int]:
    return {*library.values("DT_NEEDED", "DT_SONAME"), *(each.name for each in library.symbols())}


def _overwritten(contents: bytes, start: int, text: bytes) -> bytes:
    return contents[:start] + text + contents[start + len(text) :]


def without_output_folder(library: Linked) -> bytes:
    """With no soname, a linker names the first version after its output, folders and all."""
    contents = bytes(library.contents)
    for section in [] if library.soname() else library.sections("SHT_GNU_verdef"):
        version, names = next(section.iter_versions())
        name = next(names)["vda_name"]
        length = library.string(name).encode().rfind(b"/") + 1
        contents = _overwritten(contents, library.strings_start + name, bytes(length))
        field = section["sh_offset"] + version["vd_aux"]
        contents = _overwritten(contents, field, (name + length).to_bytes(4, "little"))
    return contents


def with_search_path(library: Linked, folders: list[str], is_inherited: bool) -> bytes | None:
    """None if they do not fit. `is_inherited` makes it an RPATH, which the libraries that this one
    loads search too, and which lets it search those of its own loaders.
    """
    text, starts = ":".join(folders).encode(), set(library.values(*SEARCH_PATH_TAGS))
    if text and not starts:
        return None
    contents = library.with_entries(
        ("DT_RPATH" if is_inherited and tag in SEARCH_PATH_TAGS else tag, value)
        for tag, value in library.entries
        # An empty one would mean the working directory.
        if text or tag not in SEARCH_PATH_TAGS
    )
    for start in starts if folders != library.search_path() else []:
        end = start + len(library.string(start).encode()) + 1
        room = min([end, *(name for name in _names(library) if start < name < end)]) - start
        if len(text) >= room:
            return None
        contents = _overwritten(contents, library.strings_start + start, text.ljust(room, b"\0"))
    return contents


def with_names(library: Linked, names: dict[str, str], *tags: str) -> bytes | None:
    """Replaces names by others of their length, or returns None if one is part of another."""
    contents = bytes(library.contents)
    for start in library.values(*tags):
        old = library.string(start).encode()
        if new := names.get(old.decode(), "").encode():
            inside = [name - start for name in _names(library) if 0 < name - start < len(old)]
            is_an_end = contents[library.strings_start + start - 1] != 0
            if is_an_end or any(old[each:] != new[each:] for each in inside):
                return None
            contents = _overwritten(contents, library.strings_start + start, new)
    return contents
