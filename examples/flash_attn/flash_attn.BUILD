"""flash-attn's forward kernels for heads of 33 to 64 features. The others raise an error."""

load("@rules_python//python:defs.bzl", "py_library")
load("@rules_pytorch//rules:defs.bzl", "torch_extension")

package(default_visibility = ["//visibility:public"])

KERNELS = glob(["csrc/flash_attn/src/flash_fwd_*hdim64_*.cu"])

py_library(
    name = "flash_attn",
    srcs = [
        "flash_attn/__init__.py",
        "flash_attn/flash_attn_interface.py",
    ],
    imports = ["."],
    deps = [":kernels"],
)

torch_extension(
    name = "kernels",
    srcs = KERNELS + glob([
        "csrc/flash_attn/src/*.cuh",
        "csrc/flash_attn/src/*.h",
    ]) + [
        "csrc/flash_attn/flash_api.cpp",
        "@rules_pytorch//examples/flash_attn:left_out.cpp",
    ],
    compile_memory = {file: "4GB" for file in KERNELS},
    # Not 7.5, which the flag has by default: the kernels need Ampere or later.
    cuda_archs = [
        "8.0",
        "9.0",
        "10.0",
        "12.0",
    ],
    cuda_copts = [
        "-U__CUDA_NO_BFLOAT16_CONVERSIONS__",
        "-U__CUDA_NO_HALF2_OPERATORS__",
        "-U__CUDA_NO_HALF_CONVERSIONS__",
        "-U__CUDA_NO_HALF_OPERATORS__",
        "--use_fast_math",
    ],
    # Each of these features would double the time to compile.
    defines = ["FLASHATTENTION_DISABLE_" + feature for feature in [
        "ALIBI",
        "DROPOUT",
        "LOCAL",
        "SOFTCAP",
    ]],
    includes = ["csrc/flash_attn/src"],
    module = "flash_attn_2_cuda",
    variants = ["cuda"],
    deps = ["@pytorch//cuda:cutlass"],
)
