"""Pinned conda-forge packages."""

load("//rules/private/common:repository_tool.bzl", "run_tool", "system_python", "watched_path")
load("//rules/private/common:supported.bzl", "is_supported_host", "write_skipped_targets")

def install_conda_lock(repository_ctx, lock, folder = "prefix"):
    repository_ctx.report_progress("Fetching {} from conda-forge".format(lock.name))
    arguments = ["install", watched_path(repository_ctx, lock), folder, "--portable"]
    run_tool(repository_ctx, system_python(repository_ctx), "pypi/conda_packages", arguments, pinned_packages = True)

def _conda_repository_impl(repository_ctx):
    if not is_supported_host(repository_ctx):
        named = repository_ctx.read(repository_ctx.attr.build_file).split(' name = "')[1:]
        write_skipped_targets(repository_ctx, [text.partition('"')[0] for text in named])
        return
    install_conda_lock(repository_ctx, repository_ctx.attr.lock)
    repository_ctx.template("BUILD.bazel", repository_ctx.attr.build_file)

conda_repository = repository_rule(
    implementation = _conda_repository_impl,
    attrs = {
        "build_file": attr.label(mandatory = True),
        "lock": attr.label(mandatory = True),
    },
)
