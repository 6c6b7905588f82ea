"""@pytorch_manylinux and its kin: conda-forge's GCC, its sysroot of glibc 2.28, and an old libstdc++."""

load("//rules/private/common:processors.bzl", "PROCESSORS", "repository_suffix")
load("//rules/private/common:repository_tool.bzl", "run_tool", "system_python")
load("//rules/private/common:supported.bzl", "is_supported_host", "write_skipped_targets")
load("//rules/private/pypi:conda.bzl", "install_conda_lock")

_BUILD = """\
load("@rules_pytorch_host//:manylinux_targets.bzl", "manylinux_targets")

manylinux_targets(name = "toolchain", processor = "{}")
"""

def manylinux_repository_name(processor, runs_on):
    return "pytorch_manylinux" + repository_suffix(PROCESSORS[processor].compilers[runs_on])

def _manylinux_repository_impl(repository_ctx):
    if not is_supported_host(repository_ctx):
        write_skipped_targets(repository_ctx, ["toolchain"])
        return
    processor = PROCESSORS[repository_ctx.attr.processor]
    triple = repository_ctx.attr.processor + "-conda-linux-gnu"
    lock = "//third_party:conda/manylinux-gcc{}.lock".format(processor.compilers[repository_ctx.attr.runs_on])
    install_conda_lock(repository_ctx, Label(lock), "gcc")
    if processor.old_libstdcxx:
        install_conda_lock(repository_ctx, Label("//third_party:conda/{}.lock".format(processor.old_libstdcxx)), "old")
    else:
        arguments = ["gcc", "old/lib/libstdc++.so.6"]
        run_tool(repository_ctx, system_python(repository_ctx), "toolchain/hide_new_symbols", arguments, pinned_packages = True, imports = ["shipping/manylinux"])

    # With conda's specs, all that it links would search the prefix first.
    for folder in repository_ctx.path("gcc/lib/gcc/" + triple).readdir(watch = "no"):
        repository_ctx.delete(folder.get_child("specs"))

    # In a sandbox of links, ld would take these scripts' absolute paths for the machine's own.
    for name in ("libc.so", "libm.a", "libm.so"):
        script = "gcc/{}/sysroot/usr/lib64/{}".format(triple, name)
        text = repository_ctx.read(script, watch = "no")
        if text.startswith("/* GNU ld script"):
            repository_ctx.file(script, text.replace(" /usr/lib64/", " ").replace(" /lib64/", " ").replace(" /lib/", " "), executable = False)
    repository_ctx.file("BUILD.bazel", _BUILD.format(repository_ctx.attr.processor))

manylinux_repository = repository_rule(
    implementation = _manylinux_repository_impl,
    attrs = {
        "processor": attr.string(doc = "The one that it compiles for."),
        "runs_on": attr.string(),
    },
)
