"""torch_op_set: extensions that the ops flag switches on and off."""

load("//rules/private/common:flags.bzl", "FlagInfo", "fail_choice", "split_list")
load("//rules/private/common:py_info.bzl", "merged_py_infos")
load(":build_variant.bzl", "steps_info")
load(":providers.bzl", "TorchExtensionInfo")

def _switched_on(ops, switches):
    buildable = {name: None for name, op in ops.items() if not op[TorchExtensionInfo].problem}
    chosen = dict(buildable) if switches and switches[0].startswith("-") else {}
    for switch in switches:
        name = switch.removeprefix("-")
        if name != "all" and name not in ops:
            fail_choice("op", name, ["all"] + sorted(ops))
        if switch.startswith("-"):
            chosen = {each: None for each in chosen if name not in ("all", each)}
        else:
            chosen |= buildable if name == "all" else {name: None}
    for name in chosen:
        if name not in buildable:
            fail("The op {} cannot be built. {}".format(name, ops[name][TorchExtensionInfo].problem))
    return [ops[name] for name in chosen]

def _torch_op_set_impl(ctx):
    ops = {name: target for target, name in ctx.attr.ops.items()}
    chosen = _switched_on(ops, split_list(ctx.attr._switches[FlagInfo].value))
    return merged_py_infos(chosen) + [
        DefaultInfo(
            files = depset(transitive = [op[DefaultInfo].files for op in chosen]),
            runfiles = ctx.runfiles().merge_all([op[DefaultInfo].default_runfiles for op in chosen]),
        ),
        TorchExtensionInfo(
            modules = {name: file for op in chosen for name, file in op[TorchExtensionInfo].modules.items()},
            problem = "",
            stubs = {name: file for op in chosen for name, file in op[TorchExtensionInfo].stubs.items()},
        ),
        steps_info([], chosen),
    ]

_torch_op_set = rule(
    implementation = _torch_op_set_impl,
    attrs = {
        "ops": attr.label_keyed_string_dict(providers = [TorchExtensionInfo]),
        "_switches": attr.label(default = "//rules/config:ops"),
    },
)

def torch_op_set(name, ops, **kwargs):
    """A Python library of those extensions that the ops flag switches on.

    The flag reads from left to right: `cpu_adam,fused_adam`, or `all,-fused_adam`. `all`, the
    default, leaves out the ops that the configured accelerator cannot build.

    Args:
      name: the target's name.
      ops: `torch_extension` targets, by the name that the flag uses.
      **kwargs: common attributes.
    """
    names = {}
    for op, target in ops.items():
        if op == "all" or op.startswith("-") or split_list(op) != [op]:
            fail("ops: {} cannot be an op's name. Use one word other than \"all\".".format(repr(op)))
        if names.setdefault(target, op) != op:
            fail("ops: {} and {} are the same target. Keep one.".format(names[target], op))
    _torch_op_set(name = name, ops = names, **kwargs)
