"""The Python packages that our own tools import."""

load("//rules/private/common:repository_tool.bzl", "run_tool", "system_python")

_BUILD = """\
package(default_visibility = ["//visibility:public"])

[
    filegroup(name = name, srcs = glob(["site/{}/**".format(name)], exclude = ["**/*.pyc"]))
    for name in ["elftools", "installer", "packaging", "pip", "rattler"]
]
"""

def _tools_repository_impl(repository_ctx):
    repository_ctx.report_progress("Fetching pip and py-rattler")
    repository_ctx.template("lock.txt", repository_ctx.attr._lock, executable = False)
    run_tool(repository_ctx, system_python(repository_ctx), "pypi/install_tools", ["lock.txt", "site"])
    repository_ctx.file("BUILD.bazel", _BUILD)

tools_repository = repository_rule(
    implementation = _tools_repository_impl,
    attrs = {"_lock": attr.label(default = "//third_party:locks/tools.txt")},
)
