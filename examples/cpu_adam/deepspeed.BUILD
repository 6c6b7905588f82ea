load("@rules_pytorch//rules:defs.bzl", "torch_extension", "torch_op_set")

package(default_visibility = ["//visibility:public"])

torch_op_set(
    name = "ops",
    ops = {
        "cpu_adam": ":cpu_adam",
        "fused_adam": ":fused_adam",
    },
)

# The modules go below build/, so that they import without DeepSpeed's Python package.
torch_extension(
    name = "cpu_adam",
    srcs = [":cpu_adam_sources"],
    import_root = "build",
    includes = ["csrc/includes"],
    module = "deepspeed.ops.adam.cpu_adam_op",
)

torch_extension(
    name = "cpu_adam_avx2",
    srcs = [":cpu_adam_sources"],
    cpu_isa = "avx2",
    import_root = "build",
    includes = ["csrc/includes"],
    module = "deepspeed.ops.adam.cpu_adam_avx2_op",
)

filegroup(
    name = "cpu_adam_sources",
    srcs = [
        "csrc/adam/cpu_adam.cpp",
        "csrc/adam/cpu_adam_impl.cpp",
        "csrc/includes/cpu_adam.h",
        "csrc/includes/simd.h",
    ],
)

torch_extension(
    name = "fused_adam",
    srcs = [
        "csrc/adam/fused_adam_frontend.cpp",
        "csrc/adam/multi_tensor_adam.cu",
        "csrc/adam/multi_tensor_apply.cuh",
        "csrc/includes/compat.h",
        "csrc/includes/type_shim.h",
    ],
    cuda_copts = ["--use_fast_math"],
    defines = ["VERSION_GE_1_5"],
    import_root = "build",
    includes = ["csrc/includes"],
    module = "deepspeed.ops.adam.fused_adam_op",
    variants = [
        "cuda",
        "rocm",
    ],
)
