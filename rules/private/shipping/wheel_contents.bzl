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

def _top_level_names(infos, places):
    """Groups the files by the package or module that holds them, from the nearest import folder.

    Returns:
      {the package's place in the runfiles: its import folders, the nearest first}, and that place
      for each file. A repository's root is always an import folder.
    """
    folders = [folder.removesuffix("/.") + "/" for folder in depset(transitive = [info.imports for info in infos]).to_list()]
    folders = sorted(folders, key = len, reverse = True)
    roots_of, top_of = {}, {}
    for place in places:
        roots = depset([folder for folder in folders if place.startswith(folder)] + [place.partition("/")[0] + "/"]).to_list()
        top_of[place] = roots[0] + place[len(roots[0]):].partition("/")[0]
        roots_of[top_of[place]] = roots
    return roots_of, top_of

def _python_places(infos, places, modules, files_with_imports):
    """Decides where files go. Below several import folders, a file has several names under Bazel.

    It gets the name from the nearest folder that is meant for it. wheel_imports.py then corrects
    this by the names that the wheel's sources import.

    Returns:
      A list of (place below site-packages, File), and the `Ambiguous` list of wheel_imports.py.
    """
    roots_of, top_of = _top_level_names(infos, places)
    by_name = {file: "/".join(name.split(".")[:-1] + [file.basename]) for file, (name, _) in modules.items()}

    # A package's own folder is on the path only for a module that lies in it.
    packages = {root: None for roots in roots_of.values() for root in roots if root + "__init__.py" in places}
    declared = {top_of[place]: None for place, file in places.items() if file in files_with_imports and roots_of[top_of[place]][0] not in packages}

    # An extension puts the folder of its BUILD file on the path, which is not meant for other BUILD files.
    meant_for, members = {}, {}
    for place, file in places.items():
        top = top_of[place]
        root = roots_of[top][0]
        if file in modules:
            if place != root + by_name[file]:
                continue
            extension = modules[file][1]
            declared[top] = None
            if not extension.import_root and root.partition("/")[2] == extension.label.package + "/":
                meant_for[root] = extension.label.package
        members.setdefault(top, {})[place[len(top):]] = file

    placed, ambiguous = [(by_name[file], file) for file in places.values() if file in modules], []
    for top, files in members.items():
        roots = roots_of[top]
        owner = files.values()[0].owner.package
        meant = [root for root in roots[:-1] if root not in packages and meant_for.get(root, owner) == owner]
        chosen = roots[0] if top in declared else (meant + roots[-1:])[0]
        placed += [(top[len(chosen):] + rest, file) for rest, file in files.items()]
        if len(roots) > 1:
            ambiguous.append({
                "chosen": top[len(chosen):],
                "files": files.keys(),
                "folder": roots[0],
                "is_declared": top in declared,
                "names": [top[len(root):] for root in roots],
            })
    return placed, ambiguous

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

def wheel_contents(ctx, site, libraries):
    """Reads the `deps`, `data_files` and `python_only` of a torch_wheel.

    Args:
      ctx: the rule's context.
      site: the folder site-packages, from the prefix of an environment.
      libraries: the LibrariesInfo of its `deps`.

    Returns:
      A struct: `files`, by their place from that prefix; the `extensions` among them, as
      NativeCodeInfo has them; whether it `has_other_native` files; `carriable`, the shared
      libraries of C++ dependencies; and the packages whose names are `ambiguous`.
    """
    infos = [py_info_of(dep) for dep in ctx.attr.deps]
    native_code = merged_native_code(ctx.attr.deps + ctx.attr.data_files.keys())
    compiled = {file: None for file in native_code.compiled.to_list()}
    modules = {file: (name, each) for each in native_code.extensions.to_list() for name, file in each.modules + each.stubs}
    in_runfiles = {place: file for place, file in _own_files(ctx, infos).items() if "/_solib_" not in place}
    placed, ambiguous = _python_places(infos, in_runfiles, modules, {file: None for file in libraries.files_with_imports.to_list()})
    places = _data_places(ctx) + [(site + "/" + place, file) for place, file in placed]

    # Each native file has its extension there, or None.
    files, extension_of = {}, {}
    for place, file in places:
        if file in compiled or is_shared_library(file.basename):
            if ctx.attr.python_only:
                continue
            extension_of[file] = modules[file][1] if file in modules else None
        add_once(files, place, file)
    return struct(
        ambiguous = ambiguous,
        carriable = [] if ctx.attr.python_only else _shared_libraries(ctx),
        extensions = [extension for extension in extension_of.values() if extension],
        files = files,
        has_other_native = None in extension_of.values(),
    )
