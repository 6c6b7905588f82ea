"""The rules build on and for Linux x86-64. Elsewhere they load, and Bazel skips their targets."""

_REASON = Label("//rules/platforms:needs_linux_x86_64")

ONLY_WHERE_SUPPORTED = select({Label("//rules/platforms:is_supported"): [], "//conditions:default": [_REASON]})

def only_where_supported(kwargs):
    """Returns a macro's common attributes, with ONLY_WHERE_SUPPORTED in `target_compatible_with`."""
    return kwargs | {"target_compatible_with": (kwargs.get("target_compatible_with") or []) + ONLY_WHERE_SUPPORTED}

def is_supported_host(repository_ctx):
    return repository_ctx.os.name == "linux" and repository_ctx.os.arch in ("amd64", "x86_64")

def write_skipped_targets(repository_ctx, names, path = "BUILD.bazel"):
    """Stands in for a package whose files cannot be fetched on this machine."""
    target = 'filegroup(name = {}, target_compatible_with = [{}], visibility = ["//visibility:public"])\n'
    repository_ctx.file(path, "".join([target.format(repr(name), repr(str(_REASON))) for name in depset(names).to_list()]))
