"""Which variants of a target to build, and which sources go into each."""

load("@pytorch_settings//:settings.bzl", "VENDORS")
load("//rules/private/common:flags.bzl", "BUILT_IN_ACCELERATORS", "FlagInfo", "fail_choice", "split_list")
load(":providers.bzl", "TorchAcceleratorInfo", "TorchLibraryInfo")

HOST_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C")
HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".ipp", ".tpp")
_GPU_SUFFIXES = (".cu", ".hip")
_KNOWN = BUILT_IN_ACCELERATORS + VENDORS
_FLAG = "--@rules_pytorch//rules/config:"

def accelerator_of(ctx):
    """Returns the name of the accelerator's variant, or "cpu"."""
    kind = ctx.attr.toolkit[TorchAcceleratorInfo].kind
    return {"hipcc": "rocm", "nvcc": "cuda"}.get(kind, ctx.attr._accelerator[FlagInfo].value)

def with_suffix(files, suffixes):
    return [file for file in files if file.basename.endswith(tuple(suffixes))]

def has_accelerated_code(ctx):
    """Whether the target, or a dependency, gives the accelerator's variant something of its own."""
    if accelerator_of(ctx) in ctx.attr.variants or with_suffix(ctx.files.srcs, ctx.attr.toolkit[TorchAcceleratorInfo].suffixes):
        return True
    return any([dep[TorchLibraryInfo].accelerated for dep in ctx.attr.deps if TorchLibraryInfo in dep])

def _check_inputs(ctx, flagged):
    accelerator = accelerator_of(ctx)
    for variant in ctx.attr.variants + flagged:
        if variant not in _KNOWN:
            fail_choice("variant", variant, _KNOWN)
    for variant in flagged:
        if variant not in ("cpu", accelerator):
            fail("{0}variants asks for {1}, but the accelerator is {2}. Add {0}accelerator={1}.".format(_FLAG, variant, accelerator))

    # Only the configured vendor's suffixes are known, so a target that names one may have any.
    if not [variant for variant in ctx.attr.variants if variant in VENDORS]:
        suffixes = HOST_SUFFIXES + _GPU_SUFFIXES + tuple(ctx.attr.toolkit[TorchAcceleratorInfo].suffixes)
        for file in ctx.files.srcs:
            if not file.basename.endswith(suffixes + HEADER_SUFFIXES):
                fail(("srcs: no compiler takes {}. Sources end in one of: {}. Put other included files in " +
                      "`hdrs`, or name a vendor's accelerator in `variants`.").format(file.basename, ", ".join(suffixes)))

def choose_variants(ctx, always_accelerated = False):
    """Reads VARIANT_ATTRIBUTES.

    Args:
      ctx: the rule's context.
      always_accelerated: offer the accelerator's variant even if it has no sources of its own.

    Returns:
      A struct: `possible` variants, those of them that the flag has `wanted`, both with the best
      last, and the `problem` if there are none.
    """
    flagged = split_list(ctx.attr._variants[FlagInfo].value)
    _check_inputs(ctx, flagged)
    accelerator = accelerator_of(ctx)
    supported = list(ctx.attr.variants)
    if not supported:
        gpu_sources = with_suffix(ctx.files.srcs, _GPU_SUFFIXES)
        if with_suffix(ctx.files.srcs, HOST_SUFFIXES) or not gpu_sources:
            supported.append("cpu")
        if with_suffix(gpu_sources, [".cu"]):
            supported.append("cuda")
        if gpu_sources:
            supported.append("rocm")
        if accelerator != "cpu" and (has_accelerated_code(ctx) or (always_accelerated and "cpu" in supported)):
            supported.append(accelerator)
    possible = [variant for variant in depset(["cpu", accelerator]).to_list() if variant in supported]
    problem = "" if possible else "{} supports only {}, and the accelerator is {}. Build it with {}accelerator={}.".format(
        ctx.label,
        ", ".join(supported),
        accelerator,
        _FLAG,
        supported[0],
    )
    return struct(possible = possible, wanted = [each for each in possible if each in flagged] or possible, problem = problem)

def check_torch_fits(torch, variant):
    if torch and variant in ("cuda", "rocm") and torch.accelerator != variant:
        fail(("The {0} variant needs a torch built for {0}, and the configured one is built for {1}. " +
              "Pin such a torch in the \"{0}\" lock, or install it in the environment.").format(variant, torch.accelerator))
