"""Builds the dependencies of a cc_binary for an accelerator, which cc_binary cannot do itself."""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common")
load("//rules/private/common:flags.bzl", "PLATFORM_ACCELERATOR")
load("//rules/private/common:flavour.bzl", "flavour_attributes", "flavour_transition")
load("//rules/private/common:py_info.bzl", "ANY_PY_INFO", "merged_py_infos")

def _linker_inputs(targets):
    return depset(transitive = [each[CcInfo].linking_context.linker_inputs for each in targets], order = "topological").to_list()

def _files(target):
    """Those that $(location) means."""
    program = target[DefaultInfo].files_to_run.executable
    return depset([program]) if program else target[DefaultInfo].files

def _forward_impl(ctx):
    supplied = {each.owner: None for each in _linker_inputs(ctx.attr.supplied)}
    linked = [each for each in _linker_inputs(ctx.attr.deps) if each.owner not in supplied]
    targets = ctx.attr.data + ctx.attr.deps + ctx.attr.py_deps
    return merged_py_infos(ctx.attr.py_deps) + [
        CcInfo(
            compilation_context = cc_common.merge_cc_infos(direct_cc_infos = [each[CcInfo] for each in ctx.attr.deps]).compilation_context,
            linking_context = cc_common.create_linking_context(linker_inputs = depset(linked, order = "topological")),
        ),
        DefaultInfo(
            files = depset(transitive = [_files(each) for each in ctx.attr.data]),
            runfiles = ctx.runfiles(ctx.files.data).merge_all([each[DefaultInfo].default_runfiles for each in targets]),
        ),
    ]

_forward = rule(
    implementation = _forward_impl,
    attrs = flavour_attributes() | {
        "accelerator": attr.string(),
        "data": attr.label_list(allow_files = True, cfg = flavour_transition),
        "deps": attr.label_list(providers = [CcInfo], cfg = flavour_transition),
        "py_deps": attr.label_list(providers = ANY_PY_INFO, cfg = flavour_transition),
        "supplied": attr.label_list(providers = [CcInfo]),
    },
)

def for_accelerator(name, accelerator, common, supplied = [], **dependencies):
    """Declares a target that stands for others, as they are built for an accelerator.

    Args:
      name: the target's name.
      accelerator: its name, or None to follow the flag.
      common: common attributes.
      supplied: C++ libraries that are the same for every accelerator, and that the program links
        anyway. They are left out, so that they are neither built nor linked twice.
      **dependencies: `data`, `deps` or `py_deps`.
    """
    common = common | {"platform_accelerator": PLATFORM_ACCELERATOR, "tags": depset(["manual"] + (common.get("tags") or [])).to_list()}

    # A select() is resolved before its own rule's transition, and so needs a target below that.
    _forward(name = name + ".selected", **(dependencies | common))
    _forward(name = name, accelerator = accelerator, supplied = supplied, **({kind: [name + ".selected"] for kind in dependencies} | common))

def forward_locations(name, accelerator, common, kwargs):
    """Lets $(location) in `args` and `env` find `data` that for_accelerator has taken over.

    Args:
      name: the stem of more targets' names.
      accelerator: its name.
      common: common attributes.
      kwargs: cc_binary's attributes.

    Returns:
      New `args`, `env` and `data`.
    """
    named = {}

    def rewritten(text):
        parts = text.split("$(")
        for index, part in enumerate(parts):
            call, _, rest = part.partition(")")
            function, _, label = call.partition(" ")
            if index and label and not parts[index - 1].endswith("$"):
                parts[index] = "{} :{}){}".format(function, named.setdefault(label.strip(), "{}{}".format(name, len(named))), rest)
        return "$(".join(parts)

    changed = {}
    if type(kwargs.get("args")) == "list":
        changed["args"] = [rewritten(text) for text in kwargs["args"]]
    if type(kwargs.get("env")) == "dict":
        changed["env"] = {variable: rewritten(text) for variable, text in kwargs["env"].items()}
    for label, target in named.items():
        for_accelerator(target, accelerator, common, data = [label])
    return changed | {"data": named.values()}
