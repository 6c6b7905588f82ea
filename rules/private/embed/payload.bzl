"""The payload: a shared library, with Python's files in a section."""

load("@rules_cc//cc:defs.bzl", "cc_binary")
load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")
load("//rules/private/common:flags.bzl", "PLATFORM_ACCELERATOR")
load("//rules/private/common:flavour.bzl", "outer_flavour_transition")
load("//rules/private/common:python_tool.bzl", "python_tool_attributes", "run_python_tool")
load("//rules/private/python:python_context.bzl", "CONTEXT_ATTRIBUTES", "PY_DEPS_ATTRIBUTES", "python_context")
load("//rules/private/python:python_runtime.bzl", "PythonRuntimeInfo")
load("//rules/private/toolchain:binutils.bzl", "binutil")
load(":file_pack.bzl", "PACK_ATTRIBUTES", "pack_files")
load(":payload_modules.bzl", "PayloadModulesInfo")
load(":payload_platforms.bzl", "platform_transition")

_COMMON_PACKS = [
    Label("//interpreter/guest:standard_library"),
    Label("//interpreter/guest:modules"),
    Label("//interpreter/multipy:guest_modules"),
    Label("//interpreter/python:guest_modules"),
    Label("//interpreter/wire:guest_modules"),
]

def _payload_impl(ctx):
    python = ctx.attr._python[PythonRuntimeInfo]
    modules = [target[PayloadModulesInfo] for target in ctx.attr.modules]
    context = python_context(ctx, ctx.attr.py_deps + ctx.attr.modules, ctx.actions.declare_file(ctx.label.name + ".python"))
    manifest = ctx.actions.declare_file(ctx.label.name + ".manifest")
    ctx.actions.write(manifest, "\n".join(context.manifest + [
        "libpython=" + python.libpython,
        "prefix=" + python.run_time_prefix,
        "stdlib=" + python.stdlib,
    ] + ["frozen=" + folder for info in modules for folder in info.folders]))
    packs = ctx.files.packs + [info.pack for info in modules] + [pack_files(ctx, {"manifest": manifest})]
    carried = [library for info in modules for library in info.shared_libraries]

    payload = ctx.actions.declare_file(ctx.label.name + ".so")
    toolchain = find_cc_toolchain(ctx)
    arguments = ctx.actions.args().add_all([binutil(ctx, "objcopy"), ctx.file.library, payload] + packs)
    arguments.add_all(carried, before_each = "--carry")
    if ctx.attr.is_open:
        arguments.add("--open")
    run_python_tool(
        ctx,
        "add_packs",
        [arguments],
        tools = [toolchain.all_files],
        inputs = packs + carried + [ctx.file.library],
        outputs = [payload],
        mnemonic = "MakePayload",
        progress_message = "Making the payload %{label}",
    )
    return [DefaultInfo(files = depset([payload]), runfiles = context.runfiles)]

_payload = rule(
    implementation = _payload_impl,
    attrs = CONTEXT_ATTRIBUTES | PACK_ATTRIBUTES | PY_DEPS_ATTRIBUTES | python_tool_attributes("//rules/private/embed:add_packs") | {
        "is_open": attr.bool(),
        "library": attr.label(allow_single_file = True, cfg = platform_transition),
        "modules": attr.label_list(providers = [PayloadModulesInfo], cfg = platform_transition),
        "packs": attr.label_list(allow_files = True, cfg = outer_flavour_transition),
        "platform": attr.label(),
    },
    fragments = ["cpp"],
    toolchains = use_cc_toolchain(),
)

def payload(name, variant, **kwargs):
    """Adds Python's files to `library`, which is built for `platform` if there is one."""
    _payload(
        name = name,
        accelerator = variant.accelerator,
        is_open = variant.is_open,
        packs = _COMMON_PACKS + variant.packs,
        platform_accelerator = PLATFORM_ACCELERATOR,
        py_deps = [variant.torch] if variant.torch else [],
        **kwargs
    )

def payload_library(name, variant, deps, **kwargs):
    """Links a payload's code.

    Python's symbols stay undefined: the loader binds them to each interpreter's own libpython.

    Args:
      name: the target's name.
      variant: one of VARIANTS.
      deps: more C++ libraries.
      **kwargs: common attributes.
    """
    exports = Label("//interpreter/guest:exports.lds")

    # Without a soname, gold would write the output's path into the library.
    linkopts = ["-Wl,-soname,libtorch_deploy_payload.so", "-Wl,-z,noexecstack"]
    if variant.is_open:
        deps = deps + [Label("//interpreter/guest:find_symbol")]
    else:
        linkopts.append("-Wl,--version-script=$(location {})".format(exports))
    cc_binary(
        name = name,
        linkshared = True,
        deps = [Label("//interpreter/guest:entry")] + deps,
        additional_linker_inputs = [exports],
        linkopts = linkopts,
        **kwargs
    )
