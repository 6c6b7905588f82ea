"""Refuses a C++ toolchain whose code cannot run beside torch."""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common")
load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")
load(":cc_command.bzl", "compile_command", "compile_features")

def _supported_compiler_impl(ctx):
    toolchain = find_cc_toolchain(ctx)
    command = compile_command(toolchain, compile_features(ctx, toolchain), "c++-compile", ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts)
    header = ctx.actions.declare_file(ctx.label.name + ".h")
    ctx.actions.run(
        executable = command.compiler,
        arguments = command.flags + ["-w", "-E", "-P", ctx.file.src.path, "-o", header.path],
        env = command.env,
        inputs = depset([ctx.file.src], transitive = [toolchain.all_files]),
        outputs = [header],
        mnemonic = "CheckCompiler",
        progress_message = "Checking the C++ toolchain",
        use_default_shell_env = True,
    )
    return [CcInfo(compilation_context = cc_common.create_compilation_context(headers = depset([header])))]

supported_compiler = rule(
    implementation = _supported_compiler_impl,
    doc = "A C++ library with a header that nothing includes. Its dependents compile only once that is made.",
    attrs = {"src": attr.label(allow_single_file = True)},
    fragments = ["cpp"],
    toolchains = use_cc_toolchain(),
)
