"""embedded_interpreter: a Python interpreter as a static archive."""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_binary", "cc_import")
load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")
load("//rules/private/actions:python_tool.bzl", "python_tool_attributes", "run_python_tool")
load(":file_pack.bzl", "PACK_ATTRIBUTES", "pack_files")
load(":flags.bzl", "fail_choice")
load(":python_context.bzl", "CONTEXT_ATTRIBUTES", "PY_DEPS_ATTRIBUTES", "python_context")
load(":python_runtime.bzl", "PythonRuntimeInfo")
load(":registration.bzl", "helper_attributes", "registration_library", "write_registration")

_COMMON_PACKS = [
    Label("//interpreter/guest:standard_library"),
    Label("//interpreter/guest:modules"),
    Label("//interpreter/python:guest_modules"),
]

_VARIANTS = {
    "cpu": struct(accelerator = "cpu", packs = []),
    "cuda": struct(accelerator = "cuda", packs = [Label("//interpreter/guest:cuda_modules")]),
}

# ld names the symbols after the path that it is given, so it runs in the file's own folder.
# The toolchain's paths may be relative. Without `alloc` the section would never be mapped.
_ARCHIVE_COMMAND = """
root=$$PWD
tool() {{ case $$1 in /*) echo "$$1" ;; */*) echo "$$root/$$1" ;; *) echo "$$1" ;; esac; }}
work=$$(mktemp -d)
trap 'rm -rf "$$work"' EXIT
ln -s "$$root/"$< "$$work/{stem}"
cd "$$work"
"$$(tool '$(LD)')" -r -b binary -z noexecstack -o payload.o {stem}
"$$(tool '$(OBJCOPY)')" --strip-symbol=_binary_{stem}_size --set-section-alignment .data=4096 \\
    --rename-section .data={section},alloc,load,readonly,data,contents payload.o {member}
"$$(tool '$(AR)')" rcsD "$$root/"$@ {member}
"""

def _payload_impl(ctx):
    python = ctx.attr._python[PythonRuntimeInfo]
    context = python_context(ctx, ctx.attr.py_deps, ctx.actions.declare_file(ctx.label.name + ".python"))
    manifest = ctx.actions.declare_file(ctx.label.name + ".manifest")
    ctx.actions.write(manifest, "\n".join(context.manifest + [
        "libpython=" + python.libpython,
        "prefix=" + python.run_time_prefix,
        "stdlib=" + python.stdlib,
    ]))
    inputs = ctx.files.packs + [pack_files(ctx, {"manifest": manifest})]
    payload = ctx.actions.declare_file(ctx.label.name + ".so")
    toolchain = find_cc_toolchain(ctx)
    run_python_tool(
        ctx,
        "add_packs",
        [ctx.actions.args().add_all([toolchain.objcopy_executable, ctx.file.library, payload] + inputs)],
        tools = [toolchain.all_files],
        inputs = inputs + [ctx.file.library],
        outputs = [payload],
        mnemonic = "MakePayload",
        progress_message = "Making the payload %{label}",
    )
    return [DefaultInfo(files = depset([payload]), runfiles = context.runfiles)]

_payload = rule(
    implementation = _payload_impl,
    attrs = CONTEXT_ATTRIBUTES | PACK_ATTRIBUTES | PY_DEPS_ATTRIBUTES | python_tool_attributes("add_packs") | {
        "library": attr.label(allow_single_file = True),
        "packs": attr.label_list(allow_files = True),
    },
    toolchains = use_cc_toolchain(),
)

def _payload_registration_impl(ctx):
    source = write_registration(
        ctx,
        declarations = 'extern "C" const char {0}_start[], {0}_end[];'.format(ctx.attr.symbol),
        statement = 'registry.payloads["{1}"] = std::string_view({0}_start, {0}_end - {0}_start);'.format(
            ctx.attr.symbol,
            ctx.attr.suffix,
        ),
    )
    return [DefaultInfo(files = depset([source]))]

_payload_registration = rule(
    implementation = _payload_registration_impl,
    attrs = {"suffix": attr.string(), "symbol": attr.string()},
)

def _embedded_library_impl(ctx):
    runfiles = ctx.attr.payload[DefaultInfo].default_runfiles.merge(ctx.attr.library[DefaultInfo].default_runfiles)
    return [ctx.attr.library[CcInfo], DefaultInfo(files = depset([ctx.file.archive]), runfiles = runfiles)]

# A cc_library would print "nothing to build" in place of the archive's path.
_embedded_library = rule(
    implementation = _embedded_library_impl,
    attrs = {
        "archive": attr.label(allow_single_file = True),
        "library": attr.label(providers = [CcInfo]),
        "payload": attr.label(),
    },
    provides = [CcInfo],
)

def embedded_interpreter(name, suffix, **kwargs):
    """Packs a Python interpreter into `NAME/embedded_interpreter_SUFFIX.a`.

    The target is a C++ library. It links the archive whole, hands `-Wl,--export-dynamic` to every
    dependent, and brings its variant's torch as runfiles.

    Args:
      name: the target's name.
      suffix: the variant, "cpu" or "cuda".
      **kwargs: common attributes, such as `tags`, `testonly` and `visibility`.
    """
    if suffix not in _VARIANTS:
        fail_choice("suffix", suffix, _VARIANTS)
    variant = _VARIANTS[suffix]
    helper = helper_attributes(kwargs) | {"visibility": ["//visibility:private"]}
    stem = "torch_deploy_payload_" + suffix
    archive = "{}/embedded_interpreter_{}.a".format(name, suffix)
    exports = Label("//interpreter/guest:exports.lds")

    # Python's symbols stay undefined: the loader binds them to each interpreter's own libpython.
    cc_binary(
        name = name + "_library",
        linkshared = True,
        deps = [Label("//interpreter/guest:entry")],
        additional_linker_inputs = [exports],
        linkopts = ["-Wl,--version-script=$(location {})".format(exports), "-Wl,-z,noexecstack"],
        **helper
    )
    _payload(
        name = name + "_payload",
        library = name + "_library",
        packs = _COMMON_PACKS + variant.packs,
        accelerator = variant.accelerator,
        py_deps = [Label("@pytorch//:torch")],
        **helper
    )
    native.genrule(
        name = name + "_archive",
        srcs = [name + "_payload"],
        outs = [archive],
        cmd = _ARCHIVE_COMMAND.format(
            member = "embedded_interpreter_{}.o".format(suffix),
            section = ".torch_deploy_payload.interpreter_" + suffix,
            stem = stem,
        ),
        toolchains = [Label("@bazel_tools//tools/cpp:current_cc_toolchain")],
        **helper
    )
    cc_import(name = name + "_whole", static_library = archive, alwayslink = True, **helper)
    _payload_registration(name = name + "_registration", suffix = suffix, symbol = "_binary_" + stem, **helper)
    registration_library(
        name = name + "_linked",
        source = name + "_registration",
        deps = [name + "_whole"],
        linkopts = ["-Wl,--export-dynamic"],
        **helper
    )
    _embedded_library(name = name, archive = archive, library = name + "_linked", payload = name + "_payload", **kwargs)
