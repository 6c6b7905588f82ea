"""The `deps` of each variant of a torch_extension or torch_library.

A torch_library offers all its variants at once. A plain C++ library is built once in each
configuration, with the best variant of any torch_library below it. So `deps` are analysed in a
configuration for each variant. Where that changes nothing, the one of the command line is taken,
and the library is built only once. So it is with a wheel's cpu_isa, and with the stacks of a matrix.
"""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common")
load("//rules/private/common:flags.bzl", "FlagInfo", "split_list")
load("//rules/private/common:flavour.bzl", "FLAVOUR_FLAGS", "with_outer_isa")
load("//rules/private/common:stacks.bzl", "SHARED_STACK_FLAG", "STACK_FLAG")
load(":libtorch.bzl", "linking")
load(":providers.bzl", "BuildStepsInfo", "TorchLibraryInfo")
load(":sources.bzl", "GPU_SUFFIXES", "with_suffix")

_VARIANTS = str(Label("//rules/config:variants"))
_CC_TOOLCHAIN = Label("@bazel_tools//tools/cpp:toolchain_type")

# The keys of the split besides the variants' names.
_UNCHANGED = "as it is"
_OUTER = "without the wheel's cpu_isa and stack"

_BelowInfo = provider(
    "What a target, and all below it, comes to in one configuration.",
    fields = {
        "accelerated": "bool: as in TorchLibraryInfo.",
        "descriptions": "depset of str: one for each target. Equal in two configurations if it does the same in both.",
        "device_libraries": "depset of struct: the `label` of each torch_library with device code, and whether it `lacks_architecture`.",
        "relocatable_objects": "depset of File: as in TorchLibraryInfo.",
        "steps": "depset: as in BuildStepsInfo.",
    },
)

def _split_impl(settings, attr):
    same = dict(settings)
    splits = {_OUTER: same | with_outer_isa(settings) | {STACK_FLAG: settings[SHARED_STACK_FLAG] or settings[STACK_FLAG]}}
    if attr.accelerator != "cpu":
        only_cpu = split_list(settings[_VARIANTS]) == ["cpu"]
        splits |= {attr.accelerator: same | {_VARIANTS: ""}} if only_cpu else {"cpu": same | {_VARIANTS: "cpu"}}

    # Bazel would keep just one of two keys with the same settings.
    return {_UNCHANGED: same} | {key: each for key, each in splits.items() if each != same}

_FLAGS = FLAVOUR_FLAGS + [_VARIANTS, SHARED_STACK_FLAG, STACK_FLAG]
_split = transition(implementation = _split_impl, inputs = _FLAGS, outputs = _FLAGS)

def _infos(value):
    """Those of the targets in an attribute's value."""
    if type(value) == "dict":
        value = value.keys() + value.values()
    return [each[_BelowInfo] for each in (value if type(value) == "list" else [value]) if type(each) == "Target" and _BelowInfo in each]

def _described(value):
    """A target counts once, though a split may list it for several configurations."""
    if type(value) == "list" and _infos(value):
        return {str(each): None for each in value}
    return value

def _merged(infos, descriptions = depset()):
    return _BelowInfo(
        accelerated = any([info.accelerated for info in infos]),
        descriptions = descriptions,
        device_libraries = depset(transitive = [info.device_libraries for info in infos]),
        relocatable_objects = depset(transitive = [info.relocatable_objects for info in infos]),
        steps = depset(transitive = [info.steps for info in infos]),
    )

def _below_aspect_impl(target, ctx):
    # A flag reaches a target as a dependency, through a select(), or by its toolchain.
    values = [getattr(ctx.rule.attr, name) for name in dir(ctx.rule.attr)]
    has_device_compiler = TorchLibraryInfo in target and getattr(ctx.rule.attr, "accelerator", "cpu") != "cpu"
    toolchain = ctx.toolchains[_CC_TOOLCHAIN]
    description = str([
        target.label,
        target[FlagInfo].value if FlagInfo in target else None,
        [_described(value) for value in values],
        ctx.attr._stack[FlagInfo].value if has_device_compiler else None,
        getattr(toolchain, "cc", toolchain).toolchain_id if toolchain else None,
    ])
    descriptions = depset([description], transitive = [info.descriptions for value in values for info in _infos(value)])
    below = _merged([info for name in ("deps", "implementation_deps") for info in _infos(getattr(ctx.rule.attr, name, []))], descriptions)
    if TorchLibraryInfo not in target:
        return [below]
    accelerator = getattr(ctx.rule.attr, "accelerator", "cpu")
    own = struct(
        label = target.label,
        lacks_architecture = bool(getattr(ctx.rule.attr, accelerator + "_archs", None)) and accelerator not in target[TorchLibraryInfo].variants,
    )
    has_device_code = with_suffix(getattr(ctx.rule.files, "srcs", []), GPU_SUFFIXES)
    return [_BelowInfo(
        accelerated = target[TorchLibraryInfo].accelerated,
        descriptions = descriptions,
        device_libraries = depset([own] if has_device_code else [], transitive = [below.device_libraries]),
        relocatable_objects = target[TorchLibraryInfo].relocatable_objects,
        steps = target[BuildStepsInfo].steps if BuildStepsInfo in target else depset(),
    )]

_below_aspect = aspect(
    implementation = _below_aspect_impl,
    apply_to_generating_rules = True,
    attr_aspects = ["*"],
    attrs = {"_stack": attr.label(default = STACK_FLAG)},
    toolchains = [config_common.toolchain_type(_CC_TOOLCHAIN, mandatory = False)],
)

DEPENDENCY_ATTRIBUTES = {
    "accelerator": attr.string(default = "cpu", doc = "The configured one, which a transition cannot read."),
    "deps": attr.label_list(aspects = [_below_aspect], cfg = _split, doc = "A `torch_library`, any C++ library, or `@pytorch//cuda:NAME`."),
}

def _descriptions(target):
    return {each: None for each in target[_BelowInfo].descriptions.to_list()}

def _chosen(variant, outer, unchanged, wanted):
    if CcInfo not in wanted:
        fail(("`deps` has {}, which is not a C++ library. For numpy's C headers, depend on @pytorch//:numpy_headers, and for " +
              "nanobind on @pytorch//:nanobind. A Python library belongs in the `deps` of the py_library that uses this target.").format(wanted.label))
    if TorchLibraryInfo in wanted and variant == "cpu":
        wanted = unchanged
    for each in (outer, unchanged):
        if each == wanted or _descriptions(each) == _descriptions(wanted):
            return each
    return wanted

def dependencies(ctx, *variants):
    """Returns the targets that these variants depend on. The rule needs DEPENDENCY_ATTRIBUTES."""
    splits = ctx.split_attr.deps

    # A split that changes nothing has no keys.
    unchanged = splits.get(_UNCHANGED, ctx.attr.deps)
    return [
        _chosen(variant, *same_label)
        for variant in variants
        for same_label in zip(splits.get(_OUTER, unchanged), unchanged, splits.get(variant, unchanged))
    ]

def accelerated_code(deps):
    """Returns a struct of `accelerated`, `device_libraries`, `relocatable_objects` and `steps`, for every torch_library in or below `deps`."""
    return _merged(_infos(deps))

def _is_device_link(linker_input):
    return any([file.basename == "device_link.o" for library in linker_input.libraries for file in library.pic_objects or []])

def cc_info_of(dep, variant):
    """Returns what a variant takes of one of its dependencies.

    Args:
      dep: from `dependencies`.
      variant: its name.

    Returns:
      A CcInfo with no device link, as a module has one for all its relocatable code.
    """
    if TorchLibraryInfo in dep:
        variants = dep[TorchLibraryInfo].variants
        return variants.get(variant, variants.get("cpu", CcInfo()))
    if variant != "cuda" or not dep[_BelowInfo].relocatable_objects:
        return dep[CcInfo]
    kept = [each for each in dep[CcInfo].linking_context.linker_inputs.to_list() if not _is_device_link(each)]
    return cc_common.merge_cc_infos(direct_cc_infos = [CcInfo(compilation_context = dep[CcInfo].compilation_context), linking(kept)])
