"""Lets a test on this machine use what is built for Arm."""

load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")

# buildifier: disable=bzl-visibility
load("//rules/private/common:py_info.bzl", "runfiles_path")

# buildifier: disable=bzl-visibility
load("//rules/private/shipping:runfiles.bzl", "files_by_place")

def _to_arm_impl(_settings, attr):
    return {"//command_line_option:platforms": [attr.platform], "//rules/config:accelerator": "auto", "//rules/config:cuda_archs": "9.0a"}

_to_arm = transition(
    implementation = _to_arm_impl,
    inputs = [],
    outputs = ["//command_line_option:platforms", "//rules/config:accelerator", "//rules/config:cuda_archs"],
)

_ATTRIBUTES = {
    "platform": attr.label(default = "//rules/platforms:linux_aarch64"),
    "targets": attr.label_list(cfg = _to_arm),
}

def _for_arm_impl(ctx):
    runfiles = ctx.runfiles(ctx.files.targets).merge_all([each[DefaultInfo].default_runfiles for each in ctx.attr.targets])
    links = {"arm/" + place: file for place, file in files_by_place(ctx, runfiles).items()}
    return [DefaultInfo(runfiles = ctx.runfiles(root_symlinks = links))]

for_arm = rule(
    implementation = _for_arm_impl,
    attrs = _ATTRIBUTES,
    doc = "The targets' files and runfiles, in the folder arm of a test's runfiles.",
)

def _analysed_for_arm_impl(ctx):
    output = ctx.actions.declare_file(ctx.label.name + ".txt")
    runfiles = ctx.runfiles(ctx.files.targets).merge_all([each[DefaultInfo].default_runfiles for each in ctx.attr.targets])
    ctx.actions.write(output, "\n".join(files_by_place(ctx, runfiles)))
    return [DefaultInfo(files = depset([output]))]

analysed_for_arm = rule(
    implementation = _analysed_for_arm_impl,
    attrs = _ATTRIBUTES,
    doc = "NAME.txt: the names of the targets' files and runfiles. Builds none of them.",
)

def _compiler_impl(ctx):
    files = find_cc_toolchain(ctx).all_files
    (gcc,) = [file for file in files.to_list() if file.path == find_cc_toolchain(ctx).compiler_executable]
    path = ctx.actions.declare_file(ctx.label.name + ".txt")
    ctx.actions.write(path, runfiles_path(ctx, gcc))
    return [DefaultInfo(files = depset([path]), runfiles = ctx.runfiles(transitive_files = files))]

compiler = rule(
    implementation = _compiler_impl,
    doc = "The C++ toolchain as runfiles, and NAME.txt with its compiler's place among them.",
    toolchains = use_cc_toolchain(),
)
