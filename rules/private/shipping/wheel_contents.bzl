"""Which files of a wheel's dependencies go into it, and where."""

load("//rules/private/cc:libtorch.bzl", "is_shared_library")
load("//rules/private/common:py_info.bzl", "py_info_of")
load("//rules/private/pypi:wheel_library.bzl", "PACKAGES_FOLDER")
load("//rules/private/python:native_code.bzl", "merged_native_code")
load("//rules/private/python:python_context.bzl", "only_starts_python")
load("//rules/private/python:python_runtime.bzl", "PythonRuntimeInfo")
load(":runfiles.bzl", "checked_folder", "files_by_place")

def _own_files(ctx, infos):
    """Returns File by its place in runfiles, without Python itself and other distributions."""
    runfiles = ctx.runfiles(transitive_files = depset(transitive = [info.transitive_sources for info in infos]))
    runfiles = runfiles.merge_all([dep[DefaultInfo].default_runfiles for dep in ctx.attr.deps])
    places = files_by_place(ctx, runfiles)

    # pip.parse makes a repository of each distribution.
    foreign = {place.partition("/")[0]: None for place in places if place.partition("/")[2].startswith("site-packages/")}
    foreign |= {PACKAGES_FOLDER: None, ctx.attr._python[PythonRuntimeInfo].run_time_prefix.partition("/")[0]: None}
    return {place: file for place, file in places.items() if place.partition("/")[0] not in foreign and not only_starts_python(ctx, file)}

def _import_roots(infos, places):
    """The deepest first. A package's own folder is on the path only for a module that lies in it."""
    folders = [folder.removesuffix("/.") + "/" for folder in depset(transitive = [info.imports for info in infos]).to_list()]
    return sorted([folder for folder in folders if folder + "__init__.py" not in places], key = len, reverse = True)

def _below_root(place, roots):
    for root in roots:
        if place.startswith(root):
            return place[len(root):]
    return place.partition("/")[2]

def add_once(files, place, file):
    if files.setdefault(place, file) != file:
        fail("{} and {} would both be {} in the wheel. Leave one out, or move it.".format(files[place].short_path, file.short_path, place))

def _data_places(ctx):
    return [
        (checked_folder("data_files", folder) + file.basename, file)
        for target, folder in ctx.attr.data_files.items()
        for file in target[DefaultInfo].files.to_list()
    ]

def _shared_libraries(ctx):
    """Those that C++ targets link, without torch's: libtorch.bzl puts these in NAME_wheels."""
    targets = ctx.attr.deps + ctx.attr.data_files.keys()
    files = depset(transitive = [target[DefaultInfo].default_runfiles.files for target in targets]).to_list()
    return [file for file in files if "/_solib_" in file.path and "_wheels/" not in file.path]

def wheel_contents(ctx, site):
    """Reads the `deps`, `data_files` and `python_only` of a torch_wheel.

    Args:
      ctx: the rule's context.
      site: the folder site-packages, from the prefix of an environment.

    Returns:
      A struct: `files`, by their place from that prefix; the `extensions` among them, as
      NativeCodeInfo has them; whether it `has_other_native` files; and `carriable`, the shared
      libraries of C++ dependencies.
    """
    infos = [py_info_of(dep) for dep in ctx.attr.deps]
    native_code = merged_native_code(ctx.attr.deps + ctx.attr.data_files.keys())
    compiled = {file: None for file in native_code.compiled.to_list()}
    modules = {file: (name, each) for each in native_code.extensions.to_list() for name, file in each.modules}
    in_runfiles = _own_files(ctx, infos)
    roots = _import_roots(infos, in_runfiles)

    places = _data_places(ctx)
    for place, file in in_runfiles.items():
        if file in modules:
            places.append(("/".join([site] + modules[file][0].split(".")[:-1] + [file.basename]), file))
        elif "/_solib_" not in place:
            places.append((site + "/" + _below_root(place, roots), file))

    # Each native file has its extension there, or None.
    files, extension_of = {}, {}
    for place, file in places:
        if file in compiled or is_shared_library(file.basename):
            if ctx.attr.python_only:
                continue
            extension_of[file] = modules[file][1] if file in modules else None
        add_once(files, place, file)
    return struct(
        carriable = [] if ctx.attr.python_only else _shared_libraries(ctx),
        extensions = [extension for extension in extension_of.values() if extension],
        files = files,
        has_other_native = None in extension_of.values(),
    )
