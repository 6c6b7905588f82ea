"""NAME.develop: an editable install of a torch_wheel."""

load("//rules/private/common:py_info.bzl", "runfiles_path")
load("//rules/private/python:python_context.bzl", "CONTEXT_ATTRIBUTES", "python_context")

EditableInfo = provider("What an editable install of a wheel links to.", fields = {"inputs": "depset of File: those that its description names."})

def _develop_impl(ctx):
    description = ctx.attr.wheel[OutputGroupInfo].contents.to_list()
    tools = ctx.files._write_wheel + ctx.files._pip + [ctx.file._finder]
    folders = {"".join(runfiles_path(ctx, file).rpartition("/")[0].partition("/site/")[:2]): None for file in tools}
    launcher = ctx.actions.declare_file(ctx.label.name)
    context = python_context(ctx, [], launcher, imports = folders.keys(), program = [ctx.file._program] + description)
    own = ctx.runfiles(tools, transitive_files = ctx.attr.wheel[EditableInfo].inputs)
    return [DefaultInfo(executable = launcher, runfiles = context.runfiles.merge(own))]

_develop = rule(
    implementation = _develop_impl,
    attrs = CONTEXT_ATTRIBUTES | {
        "wheel": attr.label(providers = [EditableInfo]),
        "_finder": attr.label(default = "//rules/private/shipping:editable_finder.py", allow_single_file = True),
        "_pip": attr.label(default = "@pytorch_tools//:pip"),
        "_program": attr.label(default = "//rules/private/shipping:develop.py", allow_single_file = True),
        "_write_wheel": attr.label(default = "//rules/private/shipping:write_wheel"),
    },
    executable = True,
)

def develop(name, kwargs):
    """Declares NAME.develop.

    Args:
      name: that of the wheel.
      kwargs: the wheel's other attributes.
    """
    common = {each: kwargs[each] for each in ("compatible_with", "restricted_to", "target_compatible_with", "testonly", "visibility") if each in kwargs}
    _develop(name = name + ".develop", tags = ["manual"], wheel = name, **common)
