"""Pinned conda-forge packages."""

load("//rules/private/common:repository_tool.bzl", "run_tool", "system_python", "watched_path")

def install_conda_lock(repository_ctx, lock):
    """Installs the packages of a lock under prefix/."""
    repository_ctx.report_progress("Fetching {} from conda-forge".format(lock.name))
    arguments = ["install", watched_path(repository_ctx, lock), "prefix", "--portable"]
    run_tool(repository_ctx, system_python(repository_ctx), "pypi/conda_packages", arguments, pinned_packages = True)

def _conda_repository_impl(repository_ctx):
    install_conda_lock(repository_ctx, repository_ctx.attr.lock)
    repository_ctx.template("BUILD.bazel", repository_ctx.attr.build_file)

conda_repository = repository_rule(
    implementation = _conda_repository_impl,
    attrs = {
        "build_file": attr.label(mandatory = True),
        "lock": attr.label(mandatory = True),
    },
)
