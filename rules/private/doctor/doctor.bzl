"""torch_doctor: a report on what a build uses, and on what it cannot use."""

load("@pytorch_settings//:settings.bzl", "IS_ENVIRONMENT", "LOCKED", "VENDORS")
load("@rules_cc//cc:find_cc_toolchain.bzl", "use_cc_toolchain")
load("@rules_pytorch_host//:host.bzl", "HOST_ISA", "HOST_PROCESSOR")
load("//rules/private/cc:attributes.bzl", "COMPILE_ATTRIBUTES")
load("//rules/private/cc:providers.bzl", "TorchAcceleratorInfo")
load("//rules/private/cc:settings.bzl", "compiler_settings")
load("//rules/private/common:flags.bzl", "BUILT_IN_ACCELERATORS", "FlagInfo")
load("//rules/private/common:processors.bzl", "processor_of_lock")
load("//rules/private/common:py_info.bzl", "ANY_PY_INFO", "runfiles_path")
load("//rules/private/common:stacks.bzl", "accelerator_of")
load("//rules/private/common:supported.bzl", "only_where_supported")
load("//rules/private/python:native_code.bzl", "merged_native_code", "native_code_aspect")
load("//rules/private/python:python_context.bzl", "CONTEXT_ATTRIBUTES", "python_context")
load("//rules/private/shipping:runfiles.bzl", "files_by_place")

_LOCKED_HERE = [accelerator_of(name) for name in LOCKED if processor_of_lock(name) == HOST_PROCESSOR]
_FLAGS = ["accelerator", "cpu_isa", "cuda_archs", "ops", "rocm_archs", "variants"]

def _describe_toolkit(target):
    toolkit = target[TorchAcceleratorInfo]
    headers = toolkit.cc_info.compilation_context
    return {name: getattr(toolkit, name) for name in ("compiler", "copts", "cuda_major", "env", "kind", "problem", "suffixes")} | {
        "includes": headers.system_includes.to_list(),
    }

def _describe_extensions(targets):
    native_code = merged_native_code(targets)
    ops = {op.extension: op for op in native_code.ops.to_list()}
    return [
        {
            "cpu_isa": extension.cpu_isa,
            "is_on": extension.label not in ops or ops[extension.label].is_on,
            "label": str(extension.label) if extension.label.workspace_name else str(extension.label).lstrip("@"),
            "modules": [name for name, _ in extension.modules],
            "op": ops[extension.label].name if extension.label in ops else "",
            "problem": extension.problem,
            "system_libraries": extension.system_libraries,
        }
        for extension in native_code.extensions.to_list()
    ]

def _torch_doctor_impl(ctx):
    settings = compiler_settings(ctx)
    toolkit = ctx.attr.toolkit[TorchAcceleratorInfo] if ctx.attr.toolkit else None
    root = ctx.label.name + ".compilers"
    description = ctx.actions.declare_file(ctx.label.name + ".json")
    ctx.actions.write(description, json.encode({
        "compiler_root": root,
        "cxx": {"compiler": settings.cxx.compiler, "env": settings.cxx.env, "flags": settings.cxx.flags + settings.openmp_flags + ["-include", ctx.file._supported_compiler.path]},
        "extensions": _describe_extensions(ctx.attr.targets),
        "flags": {name: getattr(ctx.attr, "_" + name)[FlagInfo].value for name in _FLAGS},
        "has_torch": bool(ctx.attr.torch),
        "host_isa": HOST_ISA,
        "is_environment": IS_ENVIRONMENT,
        "locks": _LOCKED_HERE,
        "toolkit": _describe_toolkit(ctx.attr.toolkit) if toolkit else None,
    }))

    # The compilers' flags name files as an action sees them.
    tools = [settings.toolchain.all_files] + ([toolkit.files, toolkit.cc_info.compilation_context.headers] if toolkit else [])
    links = {root + "/" + file.path: file for file in depset([description, ctx.file._supported_compiler], transitive = tools).to_list()}
    if toolkit:
        links |= {"{}/{}.runfiles/{}".format(root, toolkit.compiler, place): file for place, file in files_by_place(ctx, toolkit.compiler_runfiles).items()}
    launcher = ctx.actions.declare_file(ctx.label.name)
    imports = [runfiles_path(ctx, file).rpartition("/")[0] for file in ctx.files._modules]
    context = python_context(ctx, [ctx.attr.torch] if ctx.attr.torch else [], launcher, imports, [ctx.file._tool, description])
    return [DefaultInfo(executable = launcher, runfiles = context.runfiles.merge(ctx.runfiles(ctx.files._modules, root_symlinks = links)))]

_doctor_report = rule(
    implementation = _torch_doctor_impl,
    attrs = COMPILE_ATTRIBUTES | CONTEXT_ATTRIBUTES | {"_" + name: attr.label(default = "//rules/config:" + name) for name in _FLAGS} | {
        "targets": attr.label_list(aspects = [native_code_aspect]),
        "toolkit": attr.label(providers = [TorchAcceleratorInfo]),
        "torch": attr.label(providers = ANY_PY_INFO),
        "_modules": attr.label_list(default = ["//rules/private/doctor"]),
        "_supported_compiler": attr.label(default = "//rules/private/toolchain:supported_compiler.cc", allow_single_file = True),
        "_tool": attr.label(default = "//rules/private/doctor:doctor.py", allow_single_file = True),
    },
    executable = True,
    fragments = ["cpp"],
    toolchains = use_cc_toolchain(),
)

def _if_there_is_torch(label, also = []):
    """Without a lock these targets fail, and the report should say so among the rest."""
    locked = _LOCKED_HERE + (VENDORS if "cpu" in _LOCKED_HERE else []) + also
    return select({
        Label("//rules/config:is_" + name): label if IS_ENVIRONMENT or name in locked else None
        for name in BUILT_IN_ACCELERATORS + VENDORS
    })

def torch_doctor(name, targets = [], **kwargs):
    """`bazel run` it for a report on Python, torch, compilers, GPUs, variants and ops.

    For anything unusable it says why, and what to do. It builds none of `targets`.
    `@rules_pytorch//tools:doctor` is such a target. See docs/troubleshooting.md.

    Args:
      name: the target's name.
      targets: op sets, extensions, or programs and libraries that depend on some.
      **kwargs: common attributes.
    """
    _doctor_report(
        name = name,
        libtorch = _if_there_is_torch(Label("@pytorch//:libtorch")),
        targets = targets,
        toolkit = _if_there_is_torch(Label("@pytorch//:accelerator"), also = ["rocm"]),
        torch = _if_there_is_torch(Label("@pytorch//:torch")),
        **only_where_supported(kwargs)
    )
