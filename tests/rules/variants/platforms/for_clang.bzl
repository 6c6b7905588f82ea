"""A C++ library as the platform :clang gets it.

A whole program under --platforms would do the same, but compile the runtime a second time.
"""

load("@rules_cc//cc:defs.bzl", "CcInfo")

_SETTINGS = {
    "//command_line_option:extra_toolchains": ["//tests/rules/variants/platforms:clang_toolchain"],
    "//command_line_option:platforms": ["//tests/rules/variants/platforms:clang"],
}

def _to_clang_impl(_settings, _attr):
    return _SETTINGS

def _for_clang_impl(ctx):
    library = ctx.attr.library[0]
    return [library[CcInfo], DefaultInfo(runfiles = library[DefaultInfo].default_runfiles)]

for_clang = rule(
    implementation = _for_clang_impl,
    attrs = {"library": attr.label(cfg = transition(implementation = _to_clang_impl, inputs = [], outputs = _SETTINGS.keys()))},
)
