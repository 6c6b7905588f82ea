"""The attributes that the extension rules share. macros.bzl describes those that it sets."""

load("//rules/private/common:target_processor.bzl", "PROCESSOR_ATTRIBUTE")
load("//rules/private/toolchain:device_compiler.bzl", "DEVICE_ATTRIBUTES")
load(":dependencies.bzl", "DEPENDENCY_ATTRIBUTES")
load(":libtorch.bzl", "LibtorchInfo")
load(":per_file_copts.bzl", "ProbesInfo")
load(":providers.bzl", "PrecompiledHeaderInfo")
load(":step.bzl", "STEP_ATTRIBUTES")

COMPILE_ATTRIBUTES = PROCESSOR_ATTRIBUTE | DEPENDENCY_ATTRIBUTES | STEP_ATTRIBUTES | {
    "additional_compiler_inputs": attr.label_list(allow_files = True, doc = "Files that flags or `defines` name with `$(location)`, which also finds `srcs`, `hdrs` and `data`."),
    "copts": attr.string_list(doc = "Flags for the host compiler. In every list of flags, a string with a space outside quotes is split as `cc_library` splits it. Any other string, and each define, is passed unchanged as one argument, quotes included. No shell is involved."),
    "cpu_isa": attr.string(doc = "The instruction set: `baseline`, `avx2`, `avx512` or `native`. It overrides the `cpu_isa` flag."),
    "defines": attr.string_list(doc = "Preprocessor defines, for this target and its dependents, as in `cc_library`."),
    "libtorch": attr.label(providers = [LibtorchInfo]),
    "openmp": attr.string(default = "auto", values = ["auto", "off", "on"]),
    "py_limited_api": attr.string(doc = "The oldest Python to support, such as 3.11. A module then ends in `.abi3.so`."),
    "torch_stable_abi": attr.string(doc = "The oldest torch to support, such as 2.10. Only `torch/csrc/stable` and `torch/headeronly` may be used."),
    "_cpu_isa": attr.label(default = "//rules/config:cpu_isa"),
}

VARIANT_ATTRIBUTES = COMPILE_ATTRIBUTES | DEVICE_ATTRIBUTES | {
    "compile_memory": attr.label_keyed_string_dict(allow_files = True, doc = "The memory that each named source needs to compile, such as 8GB. Bazel uses it to limit parallel compiles. The default is 2 GB for C++ and 3 GB for device code, or 0.5 and 1 GB without torch. nvcc's `--threads=N` reserves N times as much, and N cores."),
    "cuda_archs": attr.string_list(doc = "The NVIDIA architectures that the target supports, such as 9.0a. It is built for each one whose number is also in the `cuda_archs` flag. By default it supports all of the flag's."),
    "cuda_copts": attr.string_list(doc = "Flags for nvcc."),
    "data": attr.label_list(allow_files = True, doc = "Files for run time."),
    "hdrs": attr.label_list(allow_files = True, doc = "Headers that dependents may include."),
    "hip_copts": attr.string_list(doc = "Flags for hipcc."),
    "includes": attr.string_list(doc = "Include folders, for it and its dependents."),
    "additional_linker_inputs": attr.label_list(allow_files = True, doc = "Files that `linkopts` name with `$(location)`."),
    "linkopts": attr.string_list(doc = "Flags for the linker."),
    "per_file_copts": attr.label(providers = [ProbesInfo]),
    "precompiled_header": attr.label(providers = [PrecompiledHeaderInfo], doc = "A `torch_precompiled_header`, for the C++ sources of the cpu and cuda variants."),
    "relocatable_device_code": attr.bool(doc = "Lets CUDA code call device functions of other files and targets that set it. All of those in one module must have the same architectures."),
    "rocm_archs": attr.string_list(doc = "As `cuda_archs`, for AMD GPUs such as gfx942."),
    "split_cuda_archs": attr.bool(doc = "Compiles each GPU architecture of a `.cu` file, and its host code, in separate actions. They run in parallel, and adding an architecture compiles only that one."),
    "srcs": attr.label_list(allow_files = True),
    "system_libraries": attr.string_list(doc = "Libraries of the machine, by name: `ibverbs` for libibverbs.so."),
    "unity": attr.int(doc = "Compiles up to this many C++ or CUDA sources as one file, so that torch's headers are parsed once for all of them. One source's macros and `static` names then reach the next."),
    "unity_exclude": attr.label_list(allow_files = True, doc = "Sources that `unity` compiles alone, such as those that clash with others."),
    "variants": attr.string_list(),
    "_variants": attr.label(default = "//rules/config:variants"),
}
