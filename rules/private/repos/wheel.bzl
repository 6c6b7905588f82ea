"""One wheel, in a repository of its own, so that it is fetched only when a target needs it.

A WORKSPACE macro cannot read a lock, so it declares a fixed number of these repositories, the
slots. @pytorch reads the locks, and tells each slot which wheel it holds.
"""

load(":run.bzl", "read_python", "run_tool")

SLOT_COUNT = 1024

_BUILD = """\
load("@pytorch//:locks.bzl", "LOCKS")
load({rule}, "wheel_targets")

wheel_targets(name = {name}, version = {version}, slot = {slot}, needs = {needs}, locks = LOCKS)
"""

def slot_name(slot):
    return "pytorch_wheel_{}".format(slot)

def _wheel_repository_impl(repository_ctx):
    pin = json.decode(repository_ctx.read(repository_ctx.attr.pin))
    if not pin:
        repository_ctx.file("BUILD.bazel")
        return
    python = read_python(repository_ctx)["path"]
    repository_ctx.report_progress("Fetching {name} {version}".format(**pin))
    needs = run_tool(repository_ctx, python, "fetch_wheel", [json.encode(pin)], pinned_packages = True)
    repository_ctx.file("BUILD.bazel", _BUILD.format(
        rule = repr(str(Label("//rules/private:wheel_library.bzl"))),
        name = repr(pin["name"]),
        version = repr(pin["version"]),
        slot = repr(slot_name(repository_ctx.attr.slot)),
        needs = repr(json.decode(needs)),
    ))

wheel_repository = repository_rule(
    implementation = _wheel_repository_impl,
    attrs = {
        "pin": attr.label(mandatory = True),
        "slot": attr.int(mandatory = True),
    },
)
