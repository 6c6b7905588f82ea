"""The rules build on and for Linux on x86-64 and aarch64. Elsewhere they load, and Bazel skips their targets."""

load(":processors.bzl", "PROCESSORS", "by_processor", "host_processor")

_REASON = Label("//rules/platforms:needs_linux_x86_64_or_aarch64")

ONLY_WHERE_SUPPORTED = select({
    Label("//rules/platforms:is_supported"): [],
    Label("//rules/platforms:lacks_locks"): [Label("//rules/platforms:needs_locks_for_its_processor")],
    "//conditions:default": [_REASON],
})

# For Python, which also runs tools on a processor that has no locks.
ONLY_ON_KNOWN_PROCESSORS = by_processor({name: [] for name in PROCESSORS}, [_REASON])

def only_where_supported(kwargs):
    """Returns a macro's common attributes, with ONLY_WHERE_SUPPORTED in `target_compatible_with`."""
    return kwargs | {"target_compatible_with": (kwargs.get("target_compatible_with") or []) + ONLY_WHERE_SUPPORTED}

def is_supported_host(repository_ctx):
    return bool(host_processor(repository_ctx))

def write_skipped_targets(repository_ctx, names, path = "BUILD.bazel"):
    """Stands in for a package whose files cannot be fetched on this machine."""
    target = 'filegroup(name = {}, target_compatible_with = [{}], visibility = ["//visibility:public"])\n'
    repository_ctx.file(path, "".join([target.format(repr(name), repr(str(_REASON))) for name in depset(names).to_list()]))
