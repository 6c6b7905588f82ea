"""torch's C++ headers and libraries, from its wheel."""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common")
load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")
load(":wheel_library.bzl", "WheelInfo")

# Not a glob: torch/lib holds test libraries too.
LINKED_LIBRARIES = {
    "cpu": ["torch", "torch_cpu", "c10"],
    "cuda": ["torch", "torch_cuda", "c10_cuda", "torch_cpu", "c10"],
    "rocm": ["torch", "torch_hip", "c10_hip", "torch_cpu", "c10"],
}
INCLUDE_FOLDERS = ["torch/include", "torch/include/torch/csrc/api/include"]

def _headers(wheel, prefix, include_folders):
    anchor = "torch/__init__.py"
    site = wheel.files[anchor].path.removesuffix(anchor)
    return cc_common.create_compilation_context(
        headers = depset([file for path, file in wheel.files.items() if path.startswith(prefix)]),
        system_includes = depset([site + folder for folder in include_folders]),
    )

def _libtorch_impl(ctx):
    wheel = ctx.attr.wheel[WheelInfo]
    toolchain = find_cc_toolchain(ctx)
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain)

    # Bazel loads libraries through links. These keep the wheels' layout, so $ORIGIN still works.
    libraries = {}
    for file in wheel.transitive_files.to_list():
        path = file.path.partition("/site-packages/")[2]
        if path.startswith(("torch/lib/", "nvidia/")) and (path.endswith(".so") or ".so." in path):
            libraries[path] = cc_common.create_library_to_link(
                actions = ctx.actions,
                feature_configuration = features,
                cc_toolchain = toolchain,
                dynamic_library = file,
                dynamic_library_symlink_path = "{}/{}".format(wheel.run_time_site.split("/")[1] + "_wheels", path),
            )
    linked = ["torch/lib/lib{}.so".format(name) for name in ctx.attr.libraries]
    linker_input = cc_common.create_linker_input(
        owner = ctx.label,
        libraries = depset([libraries[path] for path in linked if path in libraries]),
    )
    return [
        CcInfo(
            compilation_context = _headers(wheel, "torch/include/", INCLUDE_FOLDERS),
            linking_context = cc_common.create_linking_context(linker_inputs = depset([linker_input])),
        ),
        DefaultInfo(runfiles = ctx.runfiles([library.dynamic_library for library in libraries.values()])),
    ]

libtorch = rule(
    implementation = _libtorch_impl,
    attrs = {
        "libraries": attr.string_list(),
        "wheel": attr.label(providers = [WheelInfo]),
    },
    fragments = ["cpp"],
    toolchains = use_cc_toolchain(),
)

def _pybind11_headers_impl(ctx):
    own = CcInfo(compilation_context = _headers(ctx.attr.wheel[WheelInfo], "torch/include/pybind11/", INCLUDE_FOLDERS[:1]))
    return [cc_common.merge_cc_infos(direct_cc_infos = [own], cc_infos = [ctx.attr._python_headers[CcInfo]])]

pybind11_headers = rule(
    implementation = _pybind11_headers_impl,
    attrs = {
        "wheel": attr.label(providers = [WheelInfo]),
        "_python_headers": attr.label(default = "@pytorch_python//:headers"),
    },
)
