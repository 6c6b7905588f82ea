"""The C++ standard that the build would use, raised to a minimum."""

load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")
load(":cc_command.bzl", "compile_command", "compile_features")

_BEFORE_17 = ["98", "03", "0x", "11", "1y", "14"]

def _cxx17_or_later_impl(ctx):
    toolchain = find_cc_toolchain(ctx)
    command = compile_command(toolchain, compile_features(ctx, toolchain), "c++-compile", ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts)
    flag = ([""] + [flag for flag in command.flags if flag.startswith("-std=") and "++" in flag])[-1]
    if not flag or flag[-2:] in _BEFORE_17:
        flag = "-std=gnu++17" if "gnu" in flag else "-std=c++17"
    return [platform_common.TemplateVariableInfo({"CXX17_OR_LATER": flag})]

cxx17_or_later = rule(
    implementation = _cxx17_or_later_impl,
    doc = "Defines $(CXX17_OR_LATER), a -std flag, for the targets that have this in `toolchains`.",
    fragments = ["cpp"],
    toolchains = use_cc_toolchain(),
)
