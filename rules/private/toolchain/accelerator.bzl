"""torch_accelerator: a device compiler of your own, with its flags and libraries."""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common")
load("//rules/private/cc:providers.bzl", "TorchAcceleratorInfo")
load(":device_compiler.bzl", "device_compiler_providers")

def _torch_accelerator_impl(ctx):
    if bool(ctx.attr.compiler) == bool(ctx.attr.compiler_path):
        fail("Give either `compiler`, a target, or `compiler_path`, a program of the machine.")
    for suffix in ctx.attr.suffixes:
        if not suffix.startswith("."):
            fail("suffixes: {} must start with a dot.".format(repr(suffix)))
    own = CcInfo(
        compilation_context = cc_common.create_compilation_context(defines = depset(ctx.attr.defines)),
        linking_context = cc_common.create_linking_context(linker_inputs = depset([
            cc_common.create_linker_input(owner = ctx.label, user_link_flags = ctx.attr.linkopts),
        ])),
    )
    tool = ctx.attr.compiler[DefaultInfo] if ctx.attr.compiler else None
    return device_compiler_providers(
        ctx,
        ctx.attr.kind,
        cc_info = cc_common.merge_cc_infos(cc_infos = [own] + [dep[CcInfo] for dep in ctx.attr.deps]),
        compiler = ctx.attr.compiler_path or ctx.executable.compiler.path,
        compiler_runfiles = tool.default_runfiles if tool else ctx.runfiles(),
        copts = [ctx.expand_location(flag, ctx.attr.compiler_files) for flag in ctx.attr.copts],
        device_runtime = [file for file in ctx.files.compiler_files if file.basename == "libcudadevrt.a"][:1],
        env = ctx.attr.env,
        files = depset(ctx.files.compiler_files, transitive = [tool.files, tool.default_runfiles.files] if tool else []),
        runfiles = ctx.runfiles().merge_all([dep[DefaultInfo].default_runfiles for dep in ctx.attr.deps]),
        suffixes = ctx.attr.suffixes,
        tools = [tool.files_to_run] if tool else [],
    )

torch_accelerator = rule(
    implementation = _torch_accelerator_impl,
    doc = """A device compiler and its libraries, for a `toolchain` or `pytorch_repositories(accelerators = ...)`.

A vendor's compiler must take gcc's `-c`, `-o`, `-D`, `-I`, `-iquote`, `-isystem`, `-fPIC`, `-O3`, `-std`,
`-MD` and `-MF`. The C++ toolchain compiles the other sources, and links.""",
    attrs = {
        "compiler": attr.label(executable = True, allow_files = True, cfg = "exec", doc = "The compiler. It runs with its runfiles."),
        "compiler_files": attr.label_list(allow_files = True, cfg = "exec", doc = "Other files that it needs."),
        "compiler_path": attr.string(doc = "A program of the machine, in place of `compiler`."),
        "copts": attr.string_list(doc = "Its flags. `$(location)` finds `compiler_files`."),
        "defines": attr.string_list(doc = "Defines for every source of the variant."),
        "deps": attr.label_list(providers = [CcInfo], doc = "The vendor's headers and libraries."),
        "env": attr.string_dict(doc = "The compiler's environment."),
        "kind": attr.string(default = "vendor", values = ["hipcc", "nvcc", "vendor"], doc = "`nvcc` or `hipcc`, for one that takes their flags."),
        "linkopts": attr.string_list(doc = "Flags for linking the variant."),
        "suffixes": attr.string_list(mandatory = True, doc = "The sources that it compiles, such as `.sycl`. May hold `.cpp`."),
    },
    provides = [TorchAcceleratorInfo],
)
