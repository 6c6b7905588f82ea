"""tar: our own files that are used without Bazel."""

load("@rules_cc//cc:defs.bzl", "CcInfo")

# buildifier: disable=bzl-visibility
load("//rules/private/common:python_tool.bzl", "python_tool_attributes")

# buildifier: disable=bzl-visibility
load("//rules/private/shipping:tool.bzl", "write_archive")

def _files_of(target):
    headers = target[CcInfo].compilation_context.direct_public_headers if CcInfo in target else []
    return headers or target[DefaultInfo].files.to_list()

def _tar_impl(ctx):
    files = {
        folder + "/" + file.basename: file
        for target, folder in ctx.attr.files.items()
        for file in _files_of(target)
    }
    return write_archive(
        ctx,
        "write_bundle",
        {"empty_files": [], "files": {name: file.path for name, file in files.items()}, "python_libraries": None},
        ctx.actions.declare_file(ctx.label.name + ".tar"),
        inputs = files.values(),
        mnemonic = "Tar",
    )

tar = rule(
    implementation = _tar_impl,
    doc = "`NAME.tar`, which is reproducible.",
    attrs = python_tool_attributes("//rules/private/shipping:write_bundle") | {
        "files": attr.label_keyed_string_dict(allow_files = True, doc = "Each with its folder in the tar. Of a C++ library, the headers."),
    },
)
