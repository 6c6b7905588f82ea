"""The toolchain that compiles device code: how a rule offers one, and how a rule finds it."""

load("@rules_cc//cc:defs.bzl", "CcInfo")
load("//rules/private/cc:providers.bzl", "TorchAcceleratorInfo")
load("//rules/private/common:flags.bzl", "FlagInfo")
load(":architectures.bzl", "hipcc_flags", "nvcc_flags")

_TYPE = Label("//rules/toolchains:device_compiler_type")
_ACCELERATORS = {"hipcc": "rocm", "nvcc": "cuda"}

DEVICE_ATTRIBUTES = {
    "_cuda_archs": attr.label(default = "//rules/config:cuda_archs"),
    "_rocm_archs": attr.label(default = "//rules/config:rocm_archs"),
}
DEVICE_TOOLCHAINS = [config_common.toolchain_type(_TYPE, mandatory = False)]

def _empty_fields(ctx):
    return {
        "cc_info": CcInfo(),
        "compiler": "",
        "compiler_runfiles": ctx.runfiles(),
        "copts": [],
        "cuda_major": "",
        "device_runtime": [],
        "env": {},
        "files": depset(),
        "problem": "",
        "runfiles": ctx.runfiles(),
        "suffixes": [],
        "tools": [],
    }

def device_compiler_providers(ctx, kind, **fields):
    """Returns the TorchAcceleratorInfo with these fields, and the ToolchainInfo that holds it."""
    info = TorchAcceleratorInfo(kind = kind, **(_empty_fields(ctx) | fields))
    return [info, platform_common.ToolchainInfo(accelerator = info)]

def _flags_of_kind(ctx, kind):
    if kind == "nvcc":
        return nvcc_flags(ctx.attr._cuda_archs[FlagInfo].value)
    return hipcc_flags(ctx.attr._rocm_archs[FlagInfo].value) if kind == "hipcc" else []

def find_device_compiler(ctx, accelerator):
    """The rule needs DEVICE_ATTRIBUTES and DEVICE_TOOLCHAINS.

    Args:
      ctx: the rule's context.
      accelerator: the configured one.

    Returns:
      A TorchAcceleratorInfo, whose `copts` start with those that every compiler of its kind gets.
    """
    if accelerator == "cpu":
        return device_compiler_providers(ctx, "none")[0]
    if not ctx.toolchains[_TYPE]:
        fail("No toolchain of the type {} is for {} and runs on the execution platform. Register one.".format(_TYPE, accelerator))
    info = ctx.toolchains[_TYPE].accelerator
    if _ACCELERATORS.get(info.kind, accelerator) != accelerator:
        fail(("The accelerator is {}, but the device compiler is {}. Give its toolchain " +
              "target_settings = [\"@rules_pytorch//rules/config:is_{}\"].").format(accelerator, info.kind, _ACCELERATORS[info.kind]))
    fields = {name: getattr(info, name) for name in _empty_fields(ctx)}
    return TorchAcceleratorInfo(kind = info.kind, **(fields | {"copts": _flags_of_kind(ctx, info.kind) + info.copts}))

def _current_device_compiler_impl(ctx):
    return [find_device_compiler(ctx, ctx.attr._accelerator[FlagInfo].value)]

current_device_compiler = rule(
    implementation = _current_device_compiler_impl,
    attrs = DEVICE_ATTRIBUTES | {"_accelerator": attr.label(default = "//rules/config:accelerator")},
    toolchains = DEVICE_TOOLCHAINS,
)
