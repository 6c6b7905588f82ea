"""PyInfo of both kinds: on Bazel 7, the built-in one and that of rules_python 1.x do not mix."""

load("@rules_python//python:defs.bzl", "PyInfo")
load("@rules_pytorch_host//:host.bzl", "BuiltinPyInfo")

_KINDS = [PyInfo] + ([BuiltinPyInfo] if BuiltinPyInfo and BuiltinPyInfo != PyInfo else [])

# For the `providers` of an attribute.
ANY_PY_INFO = [[kind] for kind in _KINDS]

def py_info_of(target):
    return [target[kind] for kind in _KINDS if kind in target][0]

def merged_py_infos(deps, sources = [], imports = []):
    """Describes a Python library.

    Args:
      deps: targets with a PyInfo.
      sources: its own Files.
      imports: its own import folders, from the root of the runfiles.

    Returns:
      A PyInfo of each kind.
    """
    infos = [py_info_of(dep) for dep in deps]
    all_sources = depset(sources, transitive = [info.transitive_sources for info in infos], order = "postorder")
    all_imports = depset(imports, transitive = [info.imports for info in infos])
    return [kind(transitive_sources = all_sources, imports = all_imports) for kind in _KINDS]

def runfiles_path(ctx, file):
    """Returns where a file is, from the root of the runfiles."""
    if file.short_path.startswith("../"):
        return file.short_path[len("../"):]
    return ctx.workspace_name + "/" + file.short_path
