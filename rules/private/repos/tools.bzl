"""The Python packages that the other repository rules run."""

load(":run.bzl", "run_tool", "system_python")

def _tools_repository_impl(repository_ctx):
    repository_ctx.report_progress("Fetching pip and py-rattler")
    lock = repository_ctx.path(repository_ctx.attr._lock)
    run_tool(repository_ctx, system_python(repository_ctx), "install_tools", [lock, "site"])
    repository_ctx.file("BUILD.bazel")

tools_repository = repository_rule(
    implementation = _tools_repository_impl,
    attrs = {"_lock": attr.label(default = "//third_party:locks/tools.txt")},
)
