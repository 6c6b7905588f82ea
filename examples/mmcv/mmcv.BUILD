load("@rules_python//python:defs.bzl", "py_library")
load("@rules_pytorch//rules:defs.bzl", "torch_extension")

package(default_visibility = ["//visibility:public"])

exports_files(["setup.py"])

CSRC = "mmcv/ops/csrc/"

py_library(
    name = "mmcv",
    srcs = glob(["mmcv/**/*.py"]),
    imports = ["."],
    deps = [":operators"],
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
    unity = 48,
    # psamask.cpp defines the macros min and max. The others define the helpers of cpu/roi_align.cpp.
    unity_exclude = [
        CSRC + "pytorch/cpu/bezier_align.cpp",
        CSRC + "pytorch/cpu/psamask.cpp",
        CSRC + "pytorch/cpu/roi_align_rotated.cpp",
        CSRC + "pytorch/cpu/rotated_feature_align.cpp",
    ],
)

filegroup(
    name = "sources",
    srcs = glob(["**"]),
)
