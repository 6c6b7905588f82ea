"""The Python packages that our own tools import."""

load("//rules/private/common:processors.bzl", "PROCESSORS", "host_processor")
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

    processor = host_processor(repository_ctx) or "x86_64"
    lock = Label("//third_party:locks/tools{}.txt".format(PROCESSORS[processor].suffix))

    # py-rattler alone has native code. On other machines, targets that name the rest still load.
    before, name, after = repository_ctx.read(lock).partition("py-rattler==")
    marker = ' ; sys_platform == "linux" and platform_machine == "{}" '.format(processor)
    repository_ctx.file("lock.txt", before + name + after.replace(" ", marker, 1), executable = False)
    run_tool(repository_ctx, system_python(repository_ctx), "pypi/install_tools", ["lock.txt", "site"])
    repository_ctx.file("BUILD.bazel", _BUILD)

tools_repository = repository_rule(implementation = _tools_repository_impl)
