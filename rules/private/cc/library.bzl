"""The rule behind torch_library."""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common")
load("@rules_cc//cc:find_cc_toolchain.bzl", "use_cc_toolchain")
load("//rules/private/toolchain:device_compiler.bzl", "DEVICE_TOOLCHAINS", "find_device_compiler")
load(":attributes.bzl", "VARIANT_ATTRIBUTES")
load(":build_variant.bzl", "build_variant", "coverage_info", "steps_info", "variant_runfiles")
load(":compile.bzl", "link_device_code")
load(":dependencies.bzl", "dependencies")
load(":per_file_copts.bzl", "per_file_copts")
load(":providers.bzl", "TorchLibraryInfo")
load(":settings.bzl", "compiler_settings")
load(":step.bzl", "failing_output")
load(":variants.bzl", "choose_variants", "has_accelerated_code")

def _archive(ctx, settings, name, objects, cc_info):
    """Returns `cc_info` with the objects in front, and their archive."""
    if not objects:
        return cc_info, []

    # Linked whole, because nothing refers to the code that registers an operator.
    linking_context, outputs = cc_common.create_linking_context_from_compilation_outputs(
        actions = ctx.actions,
        alwayslink = True,
        cc_toolchain = settings.toolchain,
        compilation_outputs = cc_common.create_compilation_outputs(objects = depset(objects), pic_objects = depset(objects)),
        disallow_dynamic_library = True,
        feature_configuration = settings.features,
        linking_contexts = [cc_info.linking_context],
        name = "{}.{}".format(ctx.label.name, name),
    )
    archive = outputs.library_to_link.pic_static_library or outputs.library_to_link.static_library
    return CcInfo(compilation_context = cc_info.compilation_context, linking_context = linking_context), [archive]

def _torch_library_impl(ctx):
    settings = compiler_settings(ctx, find_device_compiler(ctx, ctx.attr.accelerator))
    variants = choose_variants(ctx, settings.toolkit, is_library = True)
    if variants.problem:
        # A CPU variant can do without it. A program that wants its code cannot.
        failing = depset([failing_output(ctx, variants.problem)])
        link = cc_common.create_linker_input(owner = ctx.label, additional_inputs = failing)
        return [
            CcInfo(
                compilation_context = cc_common.create_compilation_context(headers = failing),
                linking_context = cc_common.create_linking_context(linker_inputs = depset([link])),
            ),
            DefaultInfo(files = failing),
            TorchLibraryInfo(accelerated = False, relocatable_objects = depset(), variants = {}),
        ]
    file_copts = per_file_copts(ctx, settings.toolchain)
    built = {variant: build_variant(ctx, settings, variant, file_copts) for variant in variants.possible}
    archives = {variant: _archive(ctx, settings, variant, each.objects, each.interface) for variant, each in built.items()}

    # A plain C++ dependent gets the best variant, complete with its device link and torch.
    best = variants.wanted[-1]
    device_link = link_device_code(ctx, settings, built[best])
    complete = cc_common.merge_cc_infos(cc_infos = [
        CcInfo(compilation_context = headers)
        for headers in settings.torch_headers
    ] + [archives[best][0], device_link.cc_info, built[best].runtime])
    runfiles = variant_runfiles(ctx, settings, variants.possible)
    steps = [step for each in built.values() for step in each.steps]
    return [
        _archive(ctx, settings, "device_link", device_link.objects, complete)[0],
        DefaultInfo(
            files = depset(archives[best][1]),
            runfiles = runfiles.merge(ctx.attr.libtorch[DefaultInfo].default_runfiles) if settings.torch else runfiles,
        ),
        TorchLibraryInfo(
            accelerated = variants.possible[-1] != "cpu" and has_accelerated_code(ctx, settings.toolkit),
            relocatable_objects = built[variants.possible[-1]].relocatable_objects,
            variants = {variant: cc_info for variant, (cc_info, _) in archives.items()},
        ),
        coverage_info(ctx, steps),
        steps_info(steps, dependencies(ctx, *variants.possible) + [ctx.attr.precompiled_header]),
    ]

torch_library = rule(
    implementation = _torch_library_impl,
    attrs = VARIANT_ATTRIBUTES,
    fragments = ["cpp"],
    provides = [CcInfo, TorchLibraryInfo],
    toolchains = use_cc_toolchain() + DEVICE_TOOLCHAINS,
)
