load("@rules_python//python:defs.bzl", "py_library")
load("@rules_pytorch//rules:defs.bzl", "torch_extension")

package(default_visibility = ["//visibility:public"])

exports_files(["setup.py"])

py_library(
    name = "causal_conv1d",
    srcs = glob(["causal_conv1d/*.py"]),
    imports = ["."],
    deps = [":kernels"],
)

torch_extension(
    name = "kernels",
    srcs = glob(["csrc/*"]),
    cuda_copts = [
        "-U__CUDA_NO_BFLOAT16_CONVERSIONS__",
        "-U__CUDA_NO_HALF_CONVERSIONS__",
        "-U__CUDA_NO_HALF_OPERATORS__",
        "--use_fast_math",
    ],
    module = "causal_conv1d_cuda",
    split_cuda_archs = True,
    variants = ["cuda"],
)

filegroup(
    name = "sources",
    srcs = glob(["**"]),
)
