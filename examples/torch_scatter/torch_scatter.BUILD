load("@rules_python//python:defs.bzl", "py_library")
load("@rules_pytorch//rules:defs.bzl", "torch_extension", "torch_precompiled_header")

package(default_visibility = ["//visibility:public"])

exports_files(["setup.py"])

LIBRARIES = [
    "scatter",
    "segment_coo",
    "segment_csr",
    "version",
]

py_library(
    name = "torch_scatter",
    srcs = glob(["torch_scatter/**/*.py"]),
    imports = ["."],
    deps = LIBRARIES,
)

torch_precompiled_header(
    name = "torch_headers",
    # These sources use no pybind11, which torch/torch.h would otherwise compile into each.
    copts = ["-UTORCH_API_INCLUDE_EXTENSION_H"],
    headers = [
        "torch/script.h",
        "torch/torch.h",
    ],
)

[
    torch_extension(
        name = name,
        srcs = ["csrc/{}.cpp".format(name)] + glob(
            [
                "csrc/cpu/{}_cpu.cpp".format(name),
                "csrc/cuda/{}_cuda.cu".format(name),
            ],
            allow_empty = True,
        ),
        hdrs = glob([
            "csrc/**/*.cuh",
            "csrc/**/*.h",
        ]),
        copts = ["-Wno-sign-compare"],
        # These sources say WITH_CUDA for either kind of GPU.
        defines = select({
            "@rules_pytorch//rules/config:is_rocm": ["WITH_CUDA"],
            "//conditions:default": [],
        }),
        hip_copts = ["-U__HIP_NO_HALF_CONVERSIONS__"],
        module = "torch_scatter._%s_{variant}" % name,
        precompiled_header = ":torch_headers",
        strip = True,
        variants = select({
            "@rules_pytorch//rules/config:is_rocm": ["rocm"],
            "//conditions:default": [
                "cpu",
                "cuda",
            ],
        }),
    )
    for name in LIBRARIES
]

filegroup(
    name = "sources",
    srcs = glob(["**"]),
)

filegroup(
    name = "kernel_sources",
    srcs = glob(["csrc/**"]),
)
