"""Facts about the machine, its Bazel and our version. Fetches nothing."""

load("//rules/private/toolchain:cpu_isa.bzl", "best_isa")
load(":processors.bzl", "host_processor")

# Fetched repositories load our macros from here, so they hold no name that a workspace chose.
_FORWARDED = {
    "extra_targets": Label("//rules/private/pypi:wheel_graph.bzl"),
    "manylinux_targets": Label("//rules/private/toolchain:manylinux_toolchain.bzl"),
    "python_targets": Label("//rules/private/python:python_runtime.bzl"),
    "reach_of_wheels": Label("//rules/private/pypi:wheel_graph.bzl"),
    "wheel_targets": Label("//rules/private/pypi:wheel_library.bzl"),
}

def _host_repository_impl(repository_ctx):
    has_gpu = any([repository_ctx.path(node).exists for node in ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")])
    cpu_features = repository_ctx.execute(["grep", "-m1", "^flags", "/proc/cpuinfo"]).stdout.strip().split(" ")
    repository_ctx.file("BUILD.bazel")
    for macro, label in _FORWARDED.items():
        repository_ctx.file(macro + ".bzl", 'load({0}, _{1} = "{1}")\n{1} = _{1}\n'.format(repr(str(label)), macro))
    version = repository_ctx.read(Label("//:MODULE.bazel")).split('version = "')[1].split('"')[0]
    repository_ctx.file("host.bzl", "HAS_GPU = {}\nHOST_ISA = {}\nHOST_PROCESSOR = {}\nBuiltinPyInfo = {}\nVERSION = {}\n".format(
        has_gpu,
        repr(best_isa(cpu_features)),
        repr(host_processor(repository_ctx)),
        "PyInfo" if native.bazel_version.startswith("7.") else None,
        repr(version),
    ))

host_repository = repository_rule(implementation = _host_repository_impl, local = True)
