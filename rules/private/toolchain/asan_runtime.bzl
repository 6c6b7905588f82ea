"""The C++ toolchain's AddressSanitizer runtime, which a Python must load before anything else."""

load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")
load("//rules/private/common:target_processor.bzl", "PROCESSOR_ATTRIBUTE", "target_processor")
load(":cc_command.bzl", "compile_command", "compile_features")

_COPY = """\
found=$("$1" -print-file-name="$2")
[ -f "$found" ] || { echo "$1 has no $2. Install its AddressSanitizer runtime." >&2; exit 1; }
cp "$found" "$3"
"""

def _asan_runtime_impl(ctx):
    toolchain = find_cc_toolchain(ctx)
    command = compile_command(toolchain, compile_features(ctx, toolchain), "c-compile", [])
    name = "libclang_rt.asan-{}.so".format(target_processor(ctx)) if "clang" in toolchain.compiler else "libasan.so"
    output = ctx.actions.declare_file(ctx.label.name + "/" + name)
    ctx.actions.run_shell(
        arguments = [command.compiler, name, output.path],
        command = _COPY,
        env = command.env,
        inputs = toolchain.all_files,
        mnemonic = "AsanRuntime",
        outputs = [output],
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([output]))]

asan_runtime = rule(implementation = _asan_runtime_impl, attrs = PROCESSOR_ATTRIBUTE, fragments = ["cpp"], toolchains = use_cc_toolchain())
