load("@rules_python//python:defs.bzl", "py_library")
load("@rules_pytorch//rules:defs.bzl", "torch_extension", "torch_precompiled_header")

package(default_visibility = ["//visibility:public"])

exports_files(["setup.py"])

CSRC = "mmcv/ops/csrc/"

py_library(
    name = "mmcv",
    srcs = glob(["mmcv/**/*.py"]),
    imports = ["."],
    deps = [":operators"],
)

torch_precompiled_header(
    name = "torch_headers",
    headers = ["torch/types.h"],
)

torch_extension(
    name = "operators",
    srcs = glob([
        CSRC + "common/**/*.h",
        CSRC + "common/*.hpp",
        CSRC + "pytorch/*.cpp",
        CSRC + "pytorch/*.h",
        CSRC + "pytorch/cpu/*.cpp",
    ]),
    copts = ["-w"],
    includes = [CSRC + "common"],
    module = "mmcv._ext",
    precompiled_header = ":torch_headers",
    unity = 12,
    # psamask.cpp defines the macros min and max, and pybind.cpp would slow its group's edits.
    # The others define the helpers of cpu/roi_align.cpp.
    unity_exclude = [
        CSRC + "pytorch/cpu/bezier_align.cpp",
        CSRC + "pytorch/cpu/psamask.cpp",
        CSRC + "pytorch/cpu/roi_align_rotated.cpp",
        CSRC + "pytorch/cpu/rotated_feature_align.cpp",
        CSRC + "pytorch/pybind.cpp",
    ],
)

filegroup(
    name = "sources",
    srcs = glob(["**"]),
)
