"""Finds out what --per_file_copt says of a source.

Starlark cannot read that option. So this declares Bazel's own action for the source, which nothing
ever runs, and looks at its command line. The rule needs `_starlark_testable` for that.
"""

load("@rules_cc//cc:defs.bzl", "cc_common")
load("//rules/private/toolchain:cc_command.bzl", "UNSUPPORTED_FEATURES", "compile_command")
load(":sources.bzl", "HOST_SUFFIXES", "source_folders", "with_suffix")

# The option's flags come right after the target's own.
_MARK = "-DRULES_PYTORCH_END_OF_COPTS"
_BEFORE_FILES = ["-MD", "-MF", "-c", "-o"]

def _after_mark(command):
    return command[command.index(_MARK) + 1:] if _MARK in command else []

def _declare_object(ctx, toolchain, features, source):
    # The option matches the source's path, and a label made of `name`: //package:source/target.
    package = "/".join([part for part in (source.root.path, ctx.label.workspace_root, ctx.label.package) if part])
    name = source.path.removeprefix(package + "/")
    if source.is_directory:
        source = ctx.actions.declare_file("_per_file_copts/{}.cc".format(name))
        ctx.actions.write(source, "")
    _, outputs = cc_common.compile(
        name = name + "/" + ctx.label.name,
        actions = ctx.actions,
        cc_toolchain = toolchain,
        feature_configuration = features,
        srcs = [source],
        user_compile_flags = [_MARK],
    )
    return struct(output = (outputs.pic_objects or outputs.objects)[0], source = source)

# buildifier: disable=function-docstring-args
# buildifier: disable=function-docstring-return
def per_file_copts(ctx, toolchain):
    """Returns a list of flags, by File, for those of `srcs` that the toolchain's compiler sees."""
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain, unsupported_features = UNSUPPORTED_FEATURES)
    sources = depset(with_suffix(ctx.files.srcs, HOST_SUFFIXES + (".cu",)) + source_folders(ctx.files.srcs)).to_list()
    declared = {source: _declare_object(ctx, toolchain, features, source) for source in sources}
    actions = ctx.created_actions().by_file
    usual = _BEFORE_FILES + [
        flag
        for action in ("c-compile", "c++-compile")
        for flag in _after_mark(compile_command(toolchain, features, action, [_MARK]).flags)
    ]
    return {
        source: [
            flag
            for flag in _after_mark(actions[each.output].argv)
            if flag not in usual and flag != each.source.path and each.output.dirname not in flag
        ]
        for source, each in declared.items()
    }
