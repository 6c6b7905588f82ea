"""Finds out what --per_file_copt says of a source.

Starlark cannot read that option. So a second target declares Bazel's own action for the source, which
nothing ever runs, and the first looks at its command line.
"""

load("@rules_cc//cc:defs.bzl", "cc_common")
load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")
load("//rules/private/toolchain:cc_command.bzl", "UNSUPPORTED_FEATURES", "compile_command")
load(":sources.bzl", "HOST_SUFFIXES", "source_folders", "with_suffix")

# The option's flags come right after the target's own.
_MARK = "-DRULES_PYTORCH_END_OF_COPTS"
_BEFORE_FILES = ["-MD", "-MF", "-c", "-o"]

ProbesInfo = provider(
    "The actions that stand for compiling a target's sources.",
    fields = {"declared": "dict: a struct of the action's `source` and `output`, by File."},
)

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
        name = name + "/" + ctx.attr.owner,
        actions = ctx.actions,
        cc_toolchain = toolchain,
        feature_configuration = features,
        srcs = [source],
        user_compile_flags = [_MARK],
    )
    return struct(output = (outputs.pic_objects or outputs.objects)[0], source = source)

def _features(ctx, toolchain):
    return cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain, unsupported_features = UNSUPPORTED_FEATURES)

def _probes_impl(ctx):
    toolchain = find_cc_toolchain(ctx)
    features = _features(ctx, toolchain)
    sources = depset(with_suffix(ctx.files.srcs, HOST_SUFFIXES + (".cu",)) + source_folders(ctx.files.srcs)).to_list()
    return [ProbesInfo(declared = {source: _declare_object(ctx, toolchain, features, source) for source in sources})]

_probes = rule(
    implementation = _probes_impl,
    attrs = {"owner": attr.string(), "srcs": attr.label_list(allow_files = True)},
    fragments = ["cpp"],
    toolchains = use_cc_toolchain(),
)

def declare_probes(name, srcs, kwargs):
    """Declares the second target.

    Args:
      name: that of the first.
      srcs: its sources.
      kwargs: its other attributes.

    Returns:
      The value for its attribute `per_file_copts`.
    """
    common = {each: kwargs[each] for each in ("compatible_with", "exec_compatible_with", "features", "restricted_to", "target_compatible_with", "testonly") if each in kwargs}
    _probes(name = name + ".per_file_copts", owner = name, srcs = srcs, tags = ["manual"], visibility = ["//visibility:private"], **common)
    return name + ".per_file_copts"

# buildifier: disable=function-docstring-args
# buildifier: disable=function-docstring-return
def per_file_copts(ctx, toolchain):
    """Returns a list of flags, by File, for those of `srcs` that the toolchain's compiler sees."""
    probes = ctx.attr.per_file_copts
    if not probes:
        return {}
    features, declared = _features(ctx, toolchain), probes[ProbesInfo].declared
    actions = {file: action for action in probes.actions for file in action.outputs.to_list()}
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
