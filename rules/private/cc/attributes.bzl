"""The attributes that the extension rules share. macros.bzl describes them."""

load("//rules/private/toolchain:device_compiler.bzl", "DEVICE_ATTRIBUTES")
load(":dependencies.bzl", "DEPENDENCY_ATTRIBUTES")
load(":libtorch.bzl", "LibtorchInfo")
load(":providers.bzl", "PrecompiledHeaderInfo")
load(":step.bzl", "STEP_ATTRIBUTES")

COMPILE_ATTRIBUTES = DEPENDENCY_ATTRIBUTES | STEP_ATTRIBUTES | {
    "additional_compiler_inputs": attr.label_list(allow_files = True),
    "copts": attr.string_list(),
    "cpu_isa": attr.string(),
    "defines": attr.string_list(),
    "libtorch": attr.label(providers = [LibtorchInfo]),
    "openmp": attr.string(default = "auto", values = ["auto", "off", "on"]),
    "py_limited_api": attr.string(),
    "torch_stable_abi": attr.string(),
    "_cpu_isa": attr.label(default = "//rules/config:cpu_isa"),
}

VARIANT_ATTRIBUTES = COMPILE_ATTRIBUTES | DEVICE_ATTRIBUTES | {
    "compile_memory": attr.label_keyed_string_dict(allow_files = True),
    "cuda_archs": attr.string_list(),
    "cuda_copts": attr.string_list(),
    "data": attr.label_list(allow_files = True),
    "hdrs": attr.label_list(allow_files = True),
    "hip_copts": attr.string_list(),
    "includes": attr.string_list(),
    "additional_linker_inputs": attr.label_list(allow_files = True),
    "linkopts": attr.string_list(),
    "precompiled_header": attr.label(providers = [PrecompiledHeaderInfo]),
    "relocatable_device_code": attr.bool(),
    "rocm_archs": attr.string_list(),
    "srcs": attr.label_list(allow_files = True),
    "system_libraries": attr.string_list(),
    "variants": attr.string_list(),
    "_variants": attr.label(default = "//rules/config:variants"),
}
