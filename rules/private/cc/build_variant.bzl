"""Compiles the sources of one variant of a torch_extension or torch_library."""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common")
load(":compile.bzl", "compile_device", "compile_host", "preprocessor_inputs")
load(":dependencies.bzl", "accelerated_code", "cc_info_of", "dependencies")
load(":hipify.bzl", "hipify")
load(":libtorch.bzl", "linking")
load(":placement.bzl", "folder_in_repository")
load(":providers.bzl", "BuildStepsInfo", "PrecompiledHeaderInfo")
load(":resources.bzl", "declared_memory")
load(":sources.bzl", "GPU_SUFFIXES", "HEADER_SUFFIXES", "compile_units", "source_folders", "with_suffix")
load(":unity.bzl", "with_unity")
load(":variants.bzl", "check_torch_fits")
load(":words.bzl", "split_flags")

def steps_info(steps, targets):
    below = [target[BuildStepsInfo].steps for target in targets if target and BuildStepsInfo in target]
    return BuildStepsInfo(steps = depset(steps, transitive = below + [accelerated_code(targets).steps]))

def variant_runfiles(ctx, settings, variants):
    targets = dependencies(ctx, *variants) + ctx.attr.data
    return ctx.runfiles(ctx.files.data).merge_all([settings.toolkit.runfiles] + [target[DefaultInfo].default_runfiles for target in targets])

def coverage_info(ctx, steps):
    return coverage_common.instrumented_files_info(
        ctx,
        source_attributes = ["hdrs", "srcs"],
        dependency_attributes = ["data", "deps"],
        metadata_files = [file for step in steps for file in step.outputs if file.extension == "gcno"],
    )

def _joined(*parts):
    return "/".join([part for part in parts if part]) or "."

def _own_headers(ctx, settings, variant, headers, roots):
    repository = ctx.label.workspace_root
    folders = [folder_in_repository(ctx, "includes", each) for each in ctx.attr.includes]
    return cc_common.create_compilation_context(
        defines = depset(settings.own.defines + ([] if variant == "cpu" else ["WITH_" + variant.upper()])),
        headers = depset(headers),
        includes = depset([_joined(root, repository, folder) for folder in folders for root in roots]),
        quote_includes = depset([_joined(root, repository) for root in roots]),
    )

def _own_link(ctx, settings):
    flags = split_flags([ctx.expand_location(flag, ctx.attr.additional_linker_inputs) for flag in ctx.attr.linkopts])
    flags += ["-l" + name for name in ctx.attr.system_libraries]
    flags += ["--coverage"] if ctx.configuration.coverage_enabled else []
    inputs = [cc_common.create_linker_input(
        owner = ctx.label,
        user_link_flags = flags,
        additional_inputs = depset(ctx.files.additional_linker_inputs),
    )]
    if settings.openmp_flags:
        # torch's own copy, so that the process has one OpenMP runtime.
        links = settings.torch.links if settings.torch and not settings.is_clang else {}
        libgomp = [link for path, link in links.items() if path.startswith("torch/lib/libgomp")]
        inputs += libgomp or [cc_common.create_linker_input(owner = ctx.label, user_link_flags = settings.openmp_flags)]
    return linking(inputs).linking_context

def _runtime(torch, toolkit, variant):
    """What the variant links besides the user's code."""
    infos = [torch.cpu] if torch else []
    if variant != "cpu":
        infos += [torch.accelerator_link] if torch else []
        brings_own = variant == "rocm" and torch and "torch/lib/libamdhip64.so" in torch.links
        infos.append(CcInfo(compilation_context = toolkit.cc_info.compilation_context) if brings_own else toolkit.cc_info)
    return cc_common.merge_cc_infos(cc_infos = infos)

def _precompiled_header(ctx, settings, variant):
    # The defines of the other variants change torch's headers.
    if not ctx.attr.precompiled_header or variant not in ("cpu", "cuda"):
        return None
    info = ctx.attr.precompiled_header[PrecompiledHeaderInfo]
    for name, value in settings.shared_with_precompiled_header.items():
        if info.settings[name] != value:
            fail("{} is {} here, but {} for {}. Make them agree.".format(
                name,
                repr(value),
                repr(info.settings[name]),
                ctx.attr.precompiled_header.label,
            ))
    return info

def _with_own_settings(ctx, units, translated, file_copts):
    """Adds what the target and the command line say of single files. `listed` is the File in `srcs`."""
    memory = declared_memory(ctx)
    expects_device_code = ctx.attr.variants or with_suffix(ctx.files.srcs, GPU_SUFFIXES)
    described = []
    for unit in units:
        source = translated.get(unit.source, unit.source)
        is_covered = ctx.coverage_instrumented() and unit.language in ("c", "c++") and source.is_source
        described.append(struct(
            copts = file_copts.get(unit.source, []) + (["--coverage", "-O0"] if is_covered else []),
            grouped = [],
            is_covered = is_covered,
            language = unit.language,
            listed = unit.source,
            memory = memory.get(unit.source),
            source = source,
            stem = unit.stem,
            suffixes = unit.suffixes,
            unexpected = () if expects_device_code else GPU_SUFFIXES,
        ))
    return described

def build_variant(ctx, settings, variant, file_copts, local_defines = []):
    """Declares the compile actions. The rule needs VARIANT_ATTRIBUTES.

    Args:
      ctx: the rule's context.
      settings: from compiler_settings.
      variant: its name.
      file_copts: from per_file_copts.
      local_defines: defines that dependents do not get.

    Returns:
      A struct of `objects`, `steps`, `relocatable_objects` and `all_steps` (with those of deps), the
      `folder` for more outputs, and two CcInfo: `interface`, for the target and its deps but without
      `objects`, and `runtime`, for torch and the accelerator.
    """
    check_torch_fits(settings.torch, variant)
    toolkit, deps = settings.toolkit, dependencies(ctx, variant)
    device_suffixes = () if variant == "cpu" else tuple(toolkit.suffixes)
    folder = "_objs/{}/{}".format(ctx.label.name, variant)
    headers = ctx.files.hdrs + with_suffix(ctx.files.srcs, HEADER_SUFFIXES) + source_folders(ctx.files.srcs)
    units = compile_units(ctx, folder, device_suffixes)
    sources = [unit.source for unit in units]
    roots, steps, translated = ["", ctx.bin_dir.path], [], {}
    if variant == "rocm" and (settings.torch or with_suffix(sources, [".cu"])):
        hipified = hipify(ctx, settings.torch, sources + headers, folder + "/hipified")
        headers = [hipified.files[each] for each in headers]
        roots, steps, translated = [hipified.root], hipified.steps, hipified.files

    own = CcInfo(compilation_context = _own_headers(ctx, settings, variant, headers, roots), linking_context = _own_link(ctx, settings))
    interface = cc_common.merge_cc_infos(direct_cc_infos = [own], cc_infos = [cc_info_of(dep, variant) for dep in deps])
    runtime = _runtime(settings.torch, toolkit, variant)
    preprocessor = preprocessor_inputs(settings, interface.compilation_context, [runtime.compilation_context], local_defines)
    precompiled_header = _precompiled_header(ctx, settings, variant)

    compiles = []
    for unit in with_unity(ctx, toolkit, folder, _with_own_settings(ctx, units, translated, file_copts)):
        if unit.language == "device":
            compiles += compile_device(ctx, settings, preprocessor, unit)
        else:
            compiles.append(compile_host(ctx, settings, preprocessor, unit, precompiled_header))
    steps = steps + compiles

    return struct(
        all_steps = steps_info(steps, deps).steps,
        folder = folder,
        interface = interface,
        objects = [file for step in compiles for file in step.outputs if file.extension in ("o", "objects")],
        relocatable_objects = depset(
            [step.outputs[0] for step in compiles if step.mnemonic == "CudaCompile" and ctx.attr.relocatable_device_code],
            transitive = [accelerated_code(deps).relocatable_objects],
        ) if variant == "cuda" else depset(),
        runtime = runtime,
        steps = steps,
    )
