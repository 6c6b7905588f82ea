"""Which variants of a target to build, and which sources go into each."""

load("@pytorch_settings//:settings.bzl", "VENDORS")
load("//rules/private/common:flags.bzl", "BUILT_IN_ACCELERATORS", "FlagInfo", "fail_choice", "split_list")
load(":dependencies.bzl", "accelerated_code", "dependencies")
load(":sources.bzl", "GPU_SUFFIXES", "HEADER_SUFFIXES", "HOST_SUFFIXES", "source_folders", "with_suffix")

_KNOWN = BUILT_IN_ACCELERATORS + VENDORS
_FLAG = "--@rules_pytorch//rules/config:"

ACCELERATOR = select({Label("//rules/config:is_" + name): name for name in _KNOWN})

def has_accelerated_code(ctx, toolkit):
    """Whether the target, or a dependency, gives the accelerator's variant something of its own."""
    if ctx.attr.accelerator in ctx.attr.variants or with_suffix(ctx.files.srcs, toolkit.suffixes):
        return True
    return accelerated_code(dependencies(ctx, ctx.attr.accelerator)).accelerated

def _check_inputs(ctx, toolkit, flagged):
    accelerator = ctx.attr.accelerator
    for variant in ctx.attr.variants + flagged:
        if variant not in _KNOWN:
            fail_choice("variant", variant, _KNOWN)
    for variant in flagged:
        if variant not in ("cpu", accelerator):
            fail("{0}variants asks for {1}, but the accelerator is {2}. Add {0}accelerator={1}.".format(_FLAG, variant, accelerator))

    # Only the configured vendor's suffixes are known, so a target that names one may have any.
    if not [variant for variant in ctx.attr.variants if variant in VENDORS]:
        suffixes = HOST_SUFFIXES + GPU_SUFFIXES + tuple(toolkit.suffixes)
        for file in ctx.files.srcs:
            if not file.is_directory and not file.basename.endswith(suffixes + HEADER_SUFFIXES):
                fail(("srcs: no compiler takes {}. Sources end in one of: {}. Put other included files in " +
                      "`hdrs`, or name a vendor's accelerator in `variants`.").format(file.basename, ", ".join(suffixes)))

def choose_variants(ctx, toolkit, is_library = False):
    """Reads VARIANT_ATTRIBUTES.

    Args:
      ctx: the rule's context.
      toolkit: from find_device_compiler.
      is_library: a library offers the accelerator's variant even if it has no sources for it, and
        keeps its CPU variant if the flag leaves it no architecture.

    Returns:
      A struct: `possible` variants, those of them that the flag has `wanted`, both with the best
      last, and the `problem` if there are none.
    """
    flagged = split_list(ctx.attr._variants[FlagInfo].value)
    _check_inputs(ctx, toolkit, flagged)
    accelerator = ctx.attr.accelerator
    supported = list(ctx.attr.variants)
    if not supported:
        gpu_sources = with_suffix(ctx.files.srcs, GPU_SUFFIXES)
        if with_suffix(ctx.files.srcs, HOST_SUFFIXES) or [each for each in source_folders(ctx.files.srcs) if each not in gpu_sources] or not gpu_sources:
            supported.append("cpu")
        if with_suffix(gpu_sources, [".cu"]):
            supported.append("cuda")
        if gpu_sources:
            supported.append("rocm")
        if accelerator != "cpu" and (has_accelerated_code(ctx, toolkit) or (is_library and "cpu" in supported)):
            supported.append(accelerator)
    possible = [variant for variant in depset(["cpu", accelerator]).to_list() if variant in supported]
    problem = "" if possible else "{} supports only {}, and the accelerator is {}. Build it with {}accelerator={}.".format(
        ctx.label,
        ", ".join(supported),
        accelerator,
        _FLAG,
        supported[0],
    )
    if toolkit.no_architecture and accelerator in possible:
        # An extension would lose its kernels unnoticed.
        possible = ["cpu"] if "cpu" in possible and (is_library or flagged == ["cpu"]) else []
        problem = "" if possible else toolkit.no_architecture
    return struct(possible = possible, wanted = [each for each in possible if each in flagged] or possible, problem = problem)

def check_torch_fits(torch, variant):
    if torch and variant in ("cuda", "rocm") and torch.accelerator != variant:
        fail(("The {0} variant needs a torch built for {0}, and the configured one is built for {1}. " +
              "Pin such a torch in the \"{0}\" lock, or install it in the environment.").format(variant, torch.accelerator))
