"""Pinned wheels outside the user's locks, installed into site/ by the machine's Python."""

load("//rules/private/common:repository_tool.bzl", "run_tool", "system_python", "watched_path")

def _wheel_folder_repository_impl(repository_ctx):
    lock = watched_path(repository_ctx, repository_ctx.attr.lock)
    repository_ctx.report_progress("Fetching the wheels of " + lock.basename)
    run_tool(repository_ctx, system_python(repository_ctx), "pypi/install_tools", [lock, "site"])
    repository_ctx.template("BUILD.bazel", repository_ctx.attr.build_file)

wheel_folder_repository = repository_rule(
    implementation = _wheel_folder_repository_impl,
    attrs = {
        "build_file": attr.label(default = "//third_party:wheel_folder.BUILD"),
        "lock": attr.label(mandatory = True),
    },
)
