"""Pinned wheels that hold no native code, and so fit every Python and every lock."""

load("//rules/private/common:repository_tool.bzl", "run_tool", "system_python", "watched_path")

def _plain_wheels_repository_impl(repository_ctx):
    lock = watched_path(repository_ctx, repository_ctx.attr.lock)
    repository_ctx.report_progress("Fetching the wheels of " + lock.basename)
    run_tool(repository_ctx, system_python(repository_ctx), "pypi/install_tools", [lock, "site"])
    repository_ctx.template("BUILD.bazel", repository_ctx.attr.build_file)

plain_wheels_repository = repository_rule(
    implementation = _plain_wheels_repository_impl,
    attrs = {
        "build_file": attr.label(mandatory = True),
        "lock": attr.label(mandatory = True),
    },
)
