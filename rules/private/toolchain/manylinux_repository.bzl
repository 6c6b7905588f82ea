"""@pytorch_manylinux: conda-forge's GCC and its sysroot of glibc 2.28, and the libstdc++ of GCC 7."""

load("//rules/private/common:supported.bzl", "is_supported_host", "write_skipped_targets")
load("//rules/private/pypi:conda.bzl", "install_conda_lock")

_BUILD = """\
load("@rules_pytorch_host//:manylinux_targets.bzl", "manylinux_targets")

manylinux_targets(name = "toolchain")
"""

def _manylinux_repository_impl(repository_ctx):
    if not is_supported_host(repository_ctx):
        write_skipped_targets(repository_ctx, ["toolchain"])
        return
    install_conda_lock(repository_ctx, Label("//third_party:conda/manylinux-gcc.lock"), "gcc")
    install_conda_lock(repository_ctx, Label("//third_party:conda/manylinux-libstdcxx.lock"), "old")

    # With conda's specs, all that it links would search the prefix first.
    for folder in repository_ctx.path("gcc/lib/gcc/x86_64-conda-linux-gnu").readdir(watch = "no"):
        repository_ctx.delete(folder.get_child("specs"))

    # In a sandbox of links, ld would take these scripts' absolute paths for the machine's own.
    for name in ("libc.so", "libm.a", "libm.so"):
        script = "gcc/x86_64-conda-linux-gnu/sysroot/usr/lib64/" + name
        text = repository_ctx.read(script, watch = "no")
        repository_ctx.file(script, text.replace(" /usr/lib64/", " ").replace(" /lib64/", " "), executable = False)
    repository_ctx.file("BUILD.bazel", _BUILD)

manylinux_repository = repository_rule(implementation = _manylinux_repository_impl)
