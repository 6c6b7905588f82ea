"""Which compiler takes each source, and where its object goes."""

_HOST_LANGUAGES = {"assembly": (".S",), "c": (".c",), "c++": (".cc", ".cpp", ".cxx", ".c++", ".C")}
HOST_SUFFIXES = _HOST_LANGUAGES["c"] + _HOST_LANGUAGES["c++"] + _HOST_LANGUAGES["assembly"]
HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".ipp", ".tpp")
GPU_SUFFIXES = (".cu", ".hip")

def with_suffix(files, suffixes):
    return [file for file in files if file.basename.endswith(tuple(suffixes))]

def source_folders(files):
    """Those that an action fills. What is in them is not known until it has run."""
    return [file for file in files if file.is_directory and not file.basename.endswith(HEADER_SUFFIXES)]

def compile_units(ctx, folder, device_suffixes):
    """Divides `srcs` into what one action each compiles: a file, or a folder's files of one language.

    Args:
      ctx: the rule's context.
      folder: where the objects go, in the package.
      device_suffixes: those of the variant's device compiler, which may take over a host's.

    Returns:
      A list of structs of `source`, `language`, that language's `suffixes`, and `stem`: the
      start of its output's name. The language is "assembly", "c", "c++" or "device".
    """
    languages = {"device": device_suffixes} | {
        language: tuple([each for each in suffixes if each not in device_suffixes])
        for language, suffixes in _HOST_LANGUAGES.items()
    }
    folders, units, counts = source_folders(ctx.files.srcs), [], {}
    for source in ctx.files.srcs:
        # The whole name, and a number if that repeats: a.cpp, a.cu and sub/a.cu may all be here.
        repeats = counts.get(source.basename, 0)
        counts[source.basename] = repeats + 1
        stem = "/".join([folder] + ([str(repeats)] if repeats else []) + [source.basename])
        for language, suffixes in languages.items():
            if suffixes and (source in folders or source.basename.endswith(suffixes)):
                units.append(struct(language = language, source = source, stem = stem, suffixes = suffixes))
    return units

def declare_object(ctx, unit):
    """Returns a unit's object, or its folder of them."""
    if unit.source.is_directory:
        return ctx.actions.declare_directory("{}.{}.objects".format(unit.stem, unit.language))
    return ctx.actions.declare_file(unit.stem + ".o")
