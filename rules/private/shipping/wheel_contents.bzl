"""Which files of a wheel's dependencies go into it, and where."""

load("//rules/private:libtorch.bzl", "is_shared_library")
load("//rules/private:native_code.bzl", "merged_native_code")
load("//rules/private:py_info.bzl", "py_info_of")
load("//rules/private:python_context.bzl", "only_starts_python")
load("//rules/private:python_runtime.bzl", "PythonRuntimeInfo")
load("//rules/private:wheel_library.bzl", "PACKAGES_FOLDER")
load(":runfiles.bzl", "files_by_place")

def _own_files(ctx, infos):
    """Returns File by its place in runfiles, without Python itself and other distributions."""
    runfiles = ctx.runfiles(transitive_files = depset(transitive = [info.transitive_sources for info in infos]))
    runfiles = runfiles.merge_all([dep[DefaultInfo].default_runfiles for dep in ctx.attr.deps])
    foreign = (PACKAGES_FOLDER + "/", ctx.attr._python[PythonRuntimeInfo].run_time_prefix + "/")
    return {
        place: file
        for place, file in files_by_place(ctx, runfiles).items()
        if not place.startswith(foreign) and "/site-packages/" not in place and not only_starts_python(ctx, file)
    }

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

def wheel_contents(ctx):
    """Reads the `deps` and `python_only` of a torch_wheel.

    Args:
      ctx: the rule's context.

    Returns:
      A struct: `files`, by their place below site-packages; the `extensions` among them, as
      NativeCodeInfo has them; `other_native` Files among them; and `carriable`, the shared libraries
      of C++ dependencies.
    """
    infos = [py_info_of(dep) for dep in ctx.attr.deps]
    native_code = merged_native_code(ctx.attr.deps)
    compiled = {file: None for file in native_code.compiled.to_list()}
    modules = {file: (name, each) for each in native_code.extensions.to_list() for name, file in each.modules}
    places = _own_files(ctx, infos)
    roots = _import_roots(infos, places)

    files, extensions, other_native, carriable = {}, {}, [], []
    for place, file in places.items():
        is_native = file in compiled or is_shared_library(place)
        if is_native and ctx.attr.python_only:
            continue
        if "/_solib_" in place:
            # Not the links to torch's libraries, which libtorch.bzl makes.
            carriable += [] if "_wheels/" in place else [file]
        elif file in modules:
            name, extension = modules[file]
            extensions[extension] = None
            add_once(files, "/".join(name.split(".")[:-1] + [file.basename]), file)
        else:
            other_native += [file] if is_native else []
            add_once(files, _below_root(place, roots), file)
    return struct(carriable = carriable, extensions = extensions.keys(), files = files, other_native = other_native)
