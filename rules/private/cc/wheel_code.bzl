"""C++ libraries that come in Python wheels: numpy's headers, and nanobind."""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common", "cc_library")
load("//rules/private/pypi:wheel_library.bzl", "WheelInfo")

_PUBLIC = ["//visibility:public"]
_PYTHON_HEADERS = Label("@pytorch_python//:headers")

def _wheel_code_impl(ctx):
    files = ctx.attr.wheel[WheelInfo].files if ctx.attr.wheel else {}
    chosen = {path: file for path, file in files.items() if path.startswith(tuple(ctx.attr.folders + ctx.attr.other_headers))}
    folders = {file.path.removesuffix(path) + folder: None for path, file in chosen.items() for folder in ctx.attr.folders if path.startswith(folder)}
    if not folders:
        fail(("{0} is not there. Add {0} to the requirements that your lock is made from and update the lock, " +
              "or with an `environment`, install it there and run `bazel clean --expunge`.").format(ctx.attr.distribution))
    headers = cc_common.create_compilation_context(headers = depset(chosen.values()), system_includes = depset(folders.keys()))
    return [
        cc_common.merge_cc_infos(direct_cc_infos = [CcInfo(compilation_context = headers)], cc_infos = [ctx.attr._python_headers[CcInfo]]),
        DefaultInfo(
            files = depset([files[path] for path in ctx.attr.sources]),
            runfiles = ctx.runfiles().merge_all([each[DefaultInfo].default_runfiles for each in ctx.attr.data]),
        ),
    ]

_wheel_code = rule(
    implementation = _wheel_code_impl,
    doc = "Headers of a wheel. Paths count from site-packages.",
    attrs = {
        "data": attr.label_list(doc = "Distributions that the code needs at run time, and that a wheel must therefore require."),
        "distribution": attr.string(),
        "folders": attr.string_list(doc = "Include folders, of which the wheel must have one."),
        "other_headers": attr.string_list(doc = "Files and folders that are not on the include path."),
        "sources": attr.string_list(doc = "The target's files."),
        "wheel": attr.label(providers = [WheelInfo]),
        "_python_headers": attr.label(default = _PYTHON_HEADERS),
    },
)

# buildifier: disable=unnamed-macro
def wheel_code_targets(wheels):
    """Declares numpy_headers and nanobind in @pytorch.

    Args:
      wheels: the label of a target with the files of each distribution that there is, by its name.
    """
    _wheel_code(
        name = "numpy_headers",
        data = ["//pkg:numpy"] if "numpy" in wheels else [],
        distribution = "numpy",
        # The second is numpy 1's.
        folders = ["numpy/_core/include", "numpy/core/include"],
        tags = ["manual"],
        visibility = _PUBLIC,
        wheel = wheels.get("numpy"),
    )
    nanobind = {"distribution": "nanobind", "tags": ["manual"], "wheel": wheels.get("nanobind")}
    _wheel_code(name = "nanobind_headers", folders = ["nanobind/include"], other_headers = ["nanobind/stubgen.py"], **nanobind)
    _wheel_code(
        name = "nanobind_sources",
        folders = ["nanobind/ext/robin_map/include"],
        other_headers = ["nanobind/src/"],
        sources = ["nanobind/src/nb_combined.cpp"],
        **nanobind
    )
    cc_library(
        name = "nanobind",
        srcs = [":nanobind_sources"],
        copts = ["-std=c++17", "-O3", "-fno-strict-aliasing", "-fvisibility=hidden"],
        linkstatic = True,
        local_defines = ["NDEBUG"],
        tags = ["manual"],
        visibility = _PUBLIC,
        deps = [":nanobind_headers", ":nanobind_sources"],
    )
