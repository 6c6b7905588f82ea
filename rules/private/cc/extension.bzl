"""The rule behind torch_extension."""

load("@rules_cc//cc:defs.bzl", "cc_common")
load("@rules_cc//cc:find_cc_toolchain.bzl", "use_cc_toolchain")
load("//rules/private/common:py_info.bzl", "merged_py_infos")
load("//rules/private/toolchain:device_compiler.bzl", "DEVICE_TOOLCHAINS", "find_device_compiler")
load(":attributes.bzl", "VARIANT_ATTRIBUTES")
load(":build_variant.bzl", "build_variant", "coverage_info", "steps_info", "variant_runfiles")
load(":compile.bzl", "compile_module_entry", "link_device_code", "preprocess_abi_headers")
load(":dependencies.bzl", "accelerated_code", "dependencies")
load(":link.bzl", "link_module")
load(":per_file_copts.bzl", "per_file_copts")
load(":placement.bzl", "import_roots", "module_parts")
load(":providers.bzl", "TorchExtensionInfo")
load(":settings.bzl", "compiler_settings", "packed_torch_version")
load(":sources.bzl", "GPU_SUFFIXES", "with_suffix")
load(":step.bzl", "failing_output")
load(":stubs.bzl", "STUB_ATTRIBUTES", "write_stub")
load(":variants.bzl", "choose_variants")

def _file_suffix(ctx, settings):
    if not ctx.attr.abi_suffix:
        return ".so"
    return ".abi3.so" if ctx.attr.py_limited_api else settings.torch.python.extension_suffix

def _entry_defines(ctx, settings, variant, leaf, own_init):
    stable = [int(part) for part in ctx.attr.torch_stable_abi.split(".") if part]
    cuda = ["CUDA_MAJOR=" + settings.torch.cuda_major] if variant == "cuda" and settings.torch.cuda_major else []
    return cuda + [
        "MODULE_NAME=" + leaf,
        "OWN_INIT=" + own_init,
        "BUILT_FOR=" + packed_torch_version(*(stable or settings.torch.version)),
        "STABLE_ABI={}".format(int(bool(stable))),
    ] + {"avx2": ['CPU_FEATURE="avx2"'], "avx512": ['CPU_FEATURE="avx512vl"']}.get(settings.isa, [])

def _left_out(ctx, settings, variant):
    """Returns sentences about the code that a variant lacks, for an error about undefined symbols."""
    libraries = accelerated_code(dependencies(ctx, variant)).device_libraries.to_list()
    if variant != "cpu":
        return [
            "{} is left out, because the flag has none of its `{}_archs`. Add one of them to the flag, or guard the call with #ifdef and one of that library's `defines`.".format(each.label, variant)
            for each in libraries
            if each.lacks_architecture
        ]
    code = [file.basename for file in with_suffix(ctx.files.srcs, GPU_SUFFIXES + tuple(settings.toolkit.suffixes))] + [str(each.label) for each in libraries]
    remedy = "Put the call under #ifdef WITH_CUDA, or set variants = [\"cuda\"]."
    return ["The cpu variant leaves out the device code of {}. {}".format(", ".join(depset(code).to_list()), remedy)] if code else []

def _build_module(ctx, settings, variant, file_copts):
    parts = module_parts(ctx, variant)
    below_root = "/".join(parts) + _file_suffix(ctx, settings)
    roots = import_roots(ctx, parts)
    paths = [(root + "/" + below_root).lstrip("/") for root in roots]
    package = (ctx.label.package + "/").lstrip("/")
    in_package = paths[0].startswith(package)
    library = ctx.actions.declare_file(paths[0][len(package):] if in_package else "{}.module/{}".format(ctx.label.name, below_root))
    repository = ctx.label.workspace_name or ctx.workspace_name
    places = [repository + "/" + path for path in paths]

    # module_entry.c has the real PyInit function, and calls the sources' own.
    leaf = parts[-1]
    own_init = "rules_pytorch_init_" + leaf
    built = build_variant(ctx, settings, variant, file_copts, ["TORCH_EXTENSION_NAME=" + leaf, "PyInit_{}={}".format(leaf, own_init)])
    entry = compile_module_entry(ctx, settings, built.folder, _entry_defines(ctx, settings, variant, leaf, own_init))
    device_link = link_device_code(ctx, settings, built)
    abi_steps = preprocess_abi_headers(ctx, settings, built.folder)
    link = link_module(
        ctx,
        settings,
        library,
        objects = built.objects + list(entry.outputs) + device_link.objects,
        cc_info = cc_common.merge_cc_infos(cc_infos = [built.interface, device_link.cc_info, built.runtime]),
        module = struct(
            abi_headers = [step.outputs[0] for step in abi_steps],
            depth = len(parts) - 1,
            left_out = _left_out(ctx, settings, variant),
            name = ".".join(parts),
            own_init = own_init,
            places = places,
            variant = variant,
        ),
    )
    stubs = [write_stub(ctx, ".".join(parts), library, built.interface, link.runfiles)] if ctx.attr.stubs else []
    return struct(
        imports = [(repository + "/" + root).rstrip("/") for root in roots],
        library = library,
        name = ".".join(parts),
        runfiles = ctx.runfiles(
            link.runfiles + ([library] + stubs if in_package else []),
            root_symlinks = {place.removesuffix(library.basename) + file.basename: file for place in places[int(in_package):] for file in [library] + stubs},
        ),
        stubs = stubs,
        steps = built.steps + device_link.steps + abi_steps + [entry, link.step],
    )

def _torch_extension_impl(ctx):
    settings = compiler_settings(ctx, find_device_compiler(ctx, ctx.attr.accelerator))
    variants = choose_variants(ctx, settings.toolkit)
    has_many = "{variant}" in ctx.attr.module
    wanted = variants.wanted if has_many else variants.wanted[-1:]
    file_copts = per_file_copts(ctx, settings.toolchain)
    modules = [_build_module(ctx, settings, each, file_copts) for each in wanted]
    files = [file for module in modules for file in [module.library] + module.stubs] or [failing_output(ctx, variants.problem)]
    python_deps = [ctx.attr._torch] + ([ctx.attr._torch_variants] if has_many else [])
    runfiles = variant_runfiles(ctx, settings, wanted).merge_all(
        [module.runfiles for module in modules] + [dep[DefaultInfo].default_runfiles for dep in python_deps],
    )
    steps = [step for module in modules for step in module.steps]
    return merged_py_infos(python_deps, imports = [folder for module in modules for folder in module.imports]) + [
        DefaultInfo(files = depset(files), runfiles = runfiles if modules else ctx.runfiles(files)),
        TorchExtensionInfo(
            modules = {module.name: module.library for module in modules},
            problem = variants.problem,
            stubs = {module.name: file for module in modules for file in module.stubs},
        ),
        coverage_info(ctx, steps),
        steps_info(steps, dependencies(ctx, *wanted) + [ctx.attr.precompiled_header]),
    ]

torch_extension = rule(
    implementation = _torch_extension_impl,
    attrs = VARIANT_ATTRIBUTES | STUB_ATTRIBUTES | {
        "abi_suffix": attr.bool(default = True, doc = "Whether the file's name has Python's ABI tag. With False it is `NAME.so`."),
        "import_root": attr.string(doc = "The folder that holds the top-level package of `module`, relative to this Bazel package."),
        "module": attr.string(),
        "strip": attr.bool(doc = "Removes the symbol table."),
        "_abi_headers": attr.label(default = "//rules/private/cc:abi_headers.h", allow_single_file = True),
        "_module_entry": attr.label(default = "//rules/private/cc:module_entry.c", allow_single_file = True),
        "_torch": attr.label(default = "@pytorch//:torch"),
        "_torch_variants": attr.label(default = "//rules/runtime:torch_variants"),
    },
    fragments = ["cpp"],
    provides = [TorchExtensionInfo],
    toolchains = use_cc_toolchain() + DEVICE_TOOLCHAINS,
)
