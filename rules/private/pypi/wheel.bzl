"""One wheel, in a repository of its own, so that it is fetched only when a target needs it."""

load("//rules/private/common:processors.bzl", "host_processor")
load("//rules/private/common:repository_tool.bzl", "read_python", "run_tool", "write_file")

# Editing the tools that fill a repository fetches nothing again, but editing this file does. So it has a
# digest of what they make of a sample, which tests/rules/locks keeps true.
LAYOUT = "b82a1e346479360b"

_CACHED = "download/cached"

_BUILD = """\
load("@pytorch//:locks.bzl", "CLOSURE_PREFIX", "LEFT_OUT", "LOCKS")
load("@rules_pytorch_host//:wheel_targets.bzl", "wheel_targets")

wheel_targets(
    name = {name},
    closure_prefix = CLOSURE_PREFIX,
    extension_suffix = {extension_suffix},
    files = {files},
    left_out = LEFT_OUT,
    locks = LOCKS,
    needs = {needs},
    stdlib = {stdlib},
    version = {version},
)
"""

# A package of its own is loaded only if a target needs these extras.
_EXTRAS_BUILD = """\
load("@pytorch//:locks.bzl", "LEFT_OUT", "LOCKS")
load("@pytorch//needs:{name}.bzl", "NEEDS_BY_REPOSITORY")
load("@rules_pytorch_host//:extra_targets.bzl", "extra_targets")

extra_targets(name = "{name}", extras = {extras}, needs_by_repository = NEEDS_BY_REPOSITORY, locks = LOCKS, left_out = LEFT_OUT)
"""

def _restore(repository_ctx, pin, cache_id):
    """Looks for the wheel in Bazel's repository cache."""
    for kind, _, digest in [each.partition(":") for each in pin["hashes"]]:
        if kind == "sha256" and repository_ctx.download([], _CACHED, sha256 = digest, canonical_id = cache_id, allow_fail = True).success:
            return

def _asked_extras(needs):
    """Returns the extras that a wheel may ask for, by distribution."""
    asked = {}
    for requirements in needs.values():
        for name, _, extra in [each.rstrip("]").partition("[") for each in requirements if "[" in each]:
            asked.setdefault(name, {})[extra] = None
    return asked

def _wheel_repository_impl(repository_ctx):
    pin = json.decode(repository_ctx.read(repository_ctx.attr.pin))
    if not pin:
        repository_ctx.file("BUILD.bazel")
        return
    python = read_python(repository_ctx, pin.get("stack_python", ""))
    repository_ctx.report_progress("Fetching {name} {version}".format(**pin))
    host = host_processor(repository_ctx)
    extension_suffix = python["extension_suffix"].replace(host, pin.get("processor", host))

    # A pin may have the hashes of wheels for other Pythons and processors too.
    cache_id = "{} {} for {}".format(pin["name"], pin["version"], extension_suffix)
    _restore(repository_ctx, pin, cache_id)
    arguments = [repository_ctx.path(repository_ctx.attr.pin), _CACHED]
    wheel = json.decode(run_tool(repository_ctx, python["path"], "pypi/fetch_wheel", arguments, pinned_packages = True, imports = ["python/bytecode"], watch = False))
    if not repository_ctx.path(_CACHED).exists:
        # The only way into that cache is a download, so this is one of pip's file.
        repository_ctx.download(wheel["url"], _CACHED, sha256 = wheel["sha256"], canonical_id = cache_id, allow_fail = True)
    repository_ctx.delete(_CACHED.partition("/")[0])
    repository_ctx.file("needs.bzl", "NEEDS = {}\n".format(wheel["needs"]))
    write_file(repository_ctx, "BUILD.bazel", _BUILD.format(
        name = repr(pin["name"]),
        extension_suffix = repr(extension_suffix),
        files = wheel["files"],
        needs = wheel["needs"][""],
        stdlib = repr(python["stdlib"]),
        version = repr(wheel["version"]),
    ))
    for name, extras in _asked_extras(wheel["needs"]).items():
        repository_ctx.file("extras/{}/BUILD.bazel".format(name), _EXTRAS_BUILD.format(name = name, extras = extras.keys()))

wheel_repository = repository_rule(
    implementation = _wheel_repository_impl,
    attrs = {"pin": attr.label(mandatory = True)},
)
