"""The rule behind torch_precompiled_header."""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common")
load("@rules_cc//cc:find_cc_toolchain.bzl", "use_cc_toolchain")
load(":attributes.bzl", "COMPILE_ATTRIBUTES")
load(":build_variant.bzl", "steps_info")
load(":compile.bzl", "precompile_header", "preprocessor_inputs")
load(":dependencies.bzl", "cc_info_of", "dependencies")
load(":providers.bzl", "PrecompiledHeaderInfo")
load(":settings.bzl", "compiler_settings")

def _torch_precompiled_header_impl(ctx):
    for name in ctx.attr.headers:
        if not name or ">" in name or "\n" in name:
            fail("headers: {} is not a header. Write it as in an #include: \"torch/extension.h\".".format(repr(name)))
    settings = compiler_settings(ctx)
    header = ctx.actions.declare_file(ctx.label.name + ".precompiled.h")
    ctx.actions.write(header, "".join(["#include <{}>\n".format(name) for name in ctx.attr.headers]))
    compiled = ctx.actions.declare_file(header.basename + ".gch", sibling = header)
    deps = cc_common.merge_cc_infos(cc_infos = [CcInfo()] + [cc_info_of(dep, "cpu") for dep in dependencies(ctx, "cpu")])
    preprocessor = preprocessor_inputs(settings, deps.compilation_context, [], settings.own.defines)
    return [
        DefaultInfo(files = depset([compiled])),
        PrecompiledHeaderInfo(
            compiled = compiled,
            copts = ["-D" + define for define in settings.own.defines] + settings.own.copts,
            header = header,
            included = ctx.attr.headers,
            inputs = settings.own.inputs,
            settings = settings.shared_with_precompiled_header,
        ),
        steps_info([precompile_header(ctx, settings, preprocessor, header, compiled)], []),
    ]

torch_precompiled_header = rule(
    implementation = _torch_precompiled_header_impl,
    attrs = COMPILE_ATTRIBUTES | {"headers": attr.string_list()},
    fragments = ["cpp"],
    toolchains = use_cc_toolchain(),
)
