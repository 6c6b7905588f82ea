"""The Python packages that our own tools import."""

load("//rules/private/common:repository_tool.bzl", "run_tool", "system_python")

_BUILD = """\
package(default_visibility = ["//visibility:public"])

[
    filegroup(name = name, srcs = glob(["site/{}/**".format(name)], exclude = ["**/*.pyc"], allow_empty = True))
    for name in ["elftools", "installer", "packaging", "pip", "rattler"]
]
"""

def _tools_repository_impl(repository_ctx):
    repository_ctx.report_progress("Fetching pip and py-rattler")

    # py-rattler alone has native code. On other machines, targets that name the rest still load.
    before, name, after = repository_ctx.read(repository_ctx.attr._lock).partition("py-rattler==")
    marker = ' ; sys_platform == "linux" and platform_machine == "x86_64" '
    repository_ctx.file("lock.txt", before + name + after.replace(" ", marker, 1), executable = False)
    run_tool(repository_ctx, system_python(repository_ctx), "pypi/install_tools", ["lock.txt", "site"])
    repository_ctx.file("BUILD.bazel", _BUILD)

tools_repository = repository_rule(
    implementation = _tools_repository_impl,
    attrs = {"_lock": attr.label(default = "//third_party:locks/tools.txt")},
)
