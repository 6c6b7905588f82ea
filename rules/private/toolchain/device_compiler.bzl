"""The toolchain that compiles device code: how a rule offers one, and how a rule finds it."""

load("@rules_cc//cc:defs.bzl", "CcInfo")
load("//rules/private/cc:providers.bzl", "TorchAcceleratorInfo")
load("//rules/private/common:flags.bzl", "FlagInfo")
load(":architectures.bzl", "cuda_architectures", "hipcc_flags", "nvcc_flags", "rocm_architectures")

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
        "no_architecture": "",
        "problem": "",
        "runfiles": ctx.runfiles(),
        "suffixes": [],
        "tools": [],
    }

def device_compiler_providers(ctx, kind, **fields):
    """Returns the TorchAcceleratorInfo with these fields, and the ToolchainInfo that holds it."""
    info = TorchAcceleratorInfo(kind = kind, **(_empty_fields(ctx) | fields))
    return [info, platform_common.ToolchainInfo(accelerator = info)]

def _for_architectures(ctx, info):
    """Returns the fields that depend on cuda_archs or rocm_archs, as a flag and as an attribute."""
    if info.kind not in _ACCELERATORS:
        return {}
    choose, flags_for = (cuda_architectures, nvcc_flags) if info.kind == "nvcc" else (rocm_architectures, hipcc_flags)
    name = _ACCELERATORS[info.kind] + "_archs"
    flag, own = getattr(ctx.attr, "_" + name)[FlagInfo].value, getattr(ctx.attr, name, [])
    chosen = choose(flag, own)
    return {
        "copts": flags_for(chosen) + info.copts,
        "no_architecture": "" if chosen else "{} is only for {}, and --@rules_pytorch//rules/config:{} is {}. Add one of them to that flag.".format(
            ctx.label,
            ", ".join(own),
            name,
            repr(flag),
        ),
    }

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
    return TorchAcceleratorInfo(kind = info.kind, **(fields | _for_architectures(ctx, info)))

def _current_device_compiler_impl(ctx):
    return [find_device_compiler(ctx, ctx.attr._accelerator[FlagInfo].value)]

current_device_compiler = rule(
    implementation = _current_device_compiler_impl,
    attrs = DEVICE_ATTRIBUTES | {"_accelerator": attr.label(default = "//rules/config:accelerator")},
    toolchains = DEVICE_TOOLCHAINS,
)
