"""The commands that compile C, C++, CUDA, HIP and a vendor's sources."""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common")
load(":libtorch.bzl", "linking")
load(":nvcc_flags.bzl", "nvcc_command")
load(":resources.bzl", "compile_resources", "nvcc_threads")
load(":settings.bzl", "keeping_asserts")
load(":sources.bzl", "declare_object")
load(":split_cuda.bzl", "split_cuda_steps")
load(":step.bzl", "run_step")

def preprocessor_inputs(settings, users, runtimes, local_defines):
    """Gathers what every compiler of one variant is told.

    Args:
      settings: from compiler_settings.
      users: the CompilationContext of the target and its deps.
      runtimes: those of the accelerator.
      local_defines: more defines.

    Returns:
      A struct of `define_flags`, `include_flags`, all `headers` and other inputs, and the
      `user_headers` among them, which count only if a source includes them.
    """
    merged = cc_common.merge_compilation_contexts(compilation_contexts = settings.torch_headers + runtimes + [users])
    first = settings.torch.pybind11.includes if settings.torch else depset()
    folders = [
        ("-iquote", depset(transitive = [first, merged.quote_includes])),
        ("-I", merged.includes),
        ("-isystem", depset(transitive = [merged.system_includes, getattr(merged, "external_includes", depset())])),
    ]
    return struct(
        define_flags = ["-D" + define for define in settings.abi_defines + merged.defines.to_list() + local_defines],
        headers = depset(settings.own.inputs, transitive = [merged.headers]),
        include_flags = [word for flag, each in folders for folder in each.to_list() for word in (flag, folder)],
        user_headers = depset([file for file in users.headers.to_list() if file not in settings.own.inputs]) if settings.own.inputs else users.headers,
    )

def _own_unit(language, source):
    """As those of build_variant, for a file of ours."""
    return struct(grouped = [], language = language, memory = None, source = source)

def _folder_options(unit, resources):
    options = ["--folder-suffix=" + each for each in unit.suffixes] + ["--unexpected-suffix=" + each for each in unit.unexpected]
    return options + ["--jobs={}".format(resources.jobs), "--memory={}".format(resources.memory)]

def _compile(ctx, mnemonic, preprocessor, unit, outputs, command, env, tools, inputs = [], build_only = [], options = [], local = False, programs = []):
    """The compiler is told of the first of `outputs`. `build_only` flags are kept from editors."""
    source, output = unit.source, outputs[0]
    options = options + ["--grouped=" + file.path for file in unit.grouped]
    resources = compile_resources(unit, bool(ctx.attr.libtorch), nvcc_threads(command) if mnemonic == "CudaCompile" else 1)
    files = ["-c", source.path, "-o", output.path]
    libraries = getattr(ctx.attr, "system_libraries", [])
    return run_step(
        ctx,
        "run_compiler",
        options + ["--system-library=" + name for name in libraries] + (_folder_options(unit, resources) if source.is_directory else []),
        command = command + build_only + ["-MD", "-MF", output.path + ".d"] + files,
        compilation = struct(
            editor_command = command + files if mnemonic not in ("CudaPtx", "TorchModuleEntry", "TorchPrecompile") and not source.is_directory else [],
            grouped = unit.grouped,
            # No depfile lists what .include and .incbin read.
            headers = depset() if unit.language == "assembly" else preprocessor.user_headers,
            source = source,
        ),
        env = env,
        inputs = [source] + unit.grouped + inputs,
        local = local,
        message = "Compiling {} for %{{label}}".format("{} and {} more".format(unit.grouped[0].short_path, len(unit.grouped) - 1) if unit.grouped else source.short_path),
        mnemonic = mnemonic,
        other_inputs = [preprocessor.headers] + tools,
        outputs = outputs,
        programs = programs,
        resources = resources,
    )

def _file_name_flags(ctx, preprocessor, start = ""):
    """Keeps Bazel's folders out of __FILE__, which torch's checks put into a module."""
    roots = [ctx.bin_dir.path, ctx.label.workspace_root, ctx.bin_dir.path + "/" + ctx.label.workspace_root]
    folders = [word for word in roots + preprocessor.include_flags if word.startswith(("bazel-out/", "external/"))]

    # The last one that matches counts.
    return ["-fmacro-prefix-map={}{}/=".format(start, folder) for folder in sorted({each.rstrip("/"): None for each in folders}, key = len)]

def _unity_flags(ctx, preprocessor, unit):
    """A group finds its sources from the execution root, which puts ./ before their names."""
    return ["-iquote", ".", "-fmacro-prefix-map=./="] + _file_name_flags(ctx, preprocessor, "./") if unit.grouped else []

def _host_command(ctx, settings, language, preprocessor, copts):
    flags = language.flags + settings.isa_flags + settings.openmp_flags + _file_name_flags(ctx, preprocessor)
    return [language.compiler] + flags + preprocessor.define_flags + preprocessor.include_flags + copts

def compile_host(ctx, settings, preprocessor, unit, precompiled_header):
    """Compiles C, C++ or assembly with the toolchain's compiler.

    Args:
      ctx: the rule's context.
      settings: from compiler_settings.
      preprocessor: from preprocessor_inputs.
      unit: from build_variant.
      precompiled_header: a PrecompiledHeaderInfo, or None.

    Returns:
      The step.
    """
    is_cxx = unit.language == "c++"
    language = settings.cxx if is_cxx else settings.c
    copts = [flag for flag in settings.own.copts + unit.copts if not flag.startswith("-std=") or ("++" in flag) == is_cxx]
    output = declare_object(ctx, unit)
    notes = [ctx.actions.declare_file(unit.source.basename + ".gcno", sibling = output)] if unit.is_covered else []
    build_only, inputs = ["-frandom-seed=" + output.short_path] + _unity_flags(ctx, preprocessor, unit), []
    if unit.language == "assembly":
        # Or the module would ask for an executable stack, which newer glibcs refuse.
        build_only = ["-Wa,--noexecstack"]
    if precompiled_header and is_cxx:
        copts = precompiled_header.copts + copts
        inputs = list(precompiled_header.inputs)
        if unit.copts:
            # The compiled header may not fit this file's own flags.
            build_only += [word for name in precompiled_header.included for word in ("-include", name)]
        else:
            build_only += ["-include", precompiled_header.header.path, "-Werror=invalid-pch"]
            inputs += [precompiled_header.header, precompiled_header.compiled]
    command = _host_command(ctx, settings, language, preprocessor, copts)
    tools = [settings.toolchain.all_files]
    return _compile(ctx, "TorchCompile", preprocessor, unit, [output] + notes, command, language.env, tools, inputs, build_only, local = settings.is_native)

def precompile_header(ctx, settings, preprocessor, header, output):
    flags = ["-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp"] if settings.is_clang else []
    command = _host_command(ctx, settings, settings.cxx, preprocessor, settings.own.copts) + flags + ["-x", "c++-header"]
    tools = [settings.toolchain.all_files]
    return _compile(ctx, "TorchPrecompile", preprocessor, _own_unit("c++", header), [output], command, settings.cxx.env, tools, local = settings.is_native)

def compile_module_entry(ctx, settings, folder, defines):
    """Compiles module_entry.c, without the target's own flags: it must run on any CPU.

    Args:
      ctx: the context of a torch_extension.
      settings: from compiler_settings.
      folder: where the object goes.
      defines: those that the file asks for.

    Returns:
      The step.
    """
    python = settings.torch.python_headers
    folders = python.system_includes.to_list() + python.includes.to_list()
    command = [settings.c.compiler] + settings.c.flags + ["-D" + each for each in defines] + ["-isystem" + each for each in folders]
    preprocessor = struct(headers = python.headers, user_headers = depset())
    output = ctx.actions.declare_file(folder + "/module_entry.o")
    tools = [settings.toolchain.all_files]
    return _compile(ctx, "TorchModuleEntry", preprocessor, _own_unit("c", ctx.file._module_entry), [output], command, settings.c.env, tools)

def preprocess_abi_headers(ctx, settings, folder):
    """Preprocesses abi_headers.h, for a target that promises an ABI.

    Args:
      ctx: the context of a torch_extension.
      settings: from compiler_settings.
      folder: where the result goes.

    Returns:
      A list of that step, or an empty one.
    """
    if not ctx.attr.py_limited_api and not ctx.attr.torch_stable_abi:
        return []
    preprocessor = preprocessor_inputs(settings, CcInfo().compilation_context, [], [])
    source, output = ctx.file._abi_headers, ctx.actions.declare_file(folder + "/abi_headers.ii")
    flags = settings.cxx.flags + preprocessor.define_flags + preprocessor.include_flags
    return [run_step(
        ctx,
        "run_compiler",
        [],
        command = [settings.cxx.compiler] + flags + ["-E", "-P", "-x", "c++", source.path, "-o", output.path],
        env = settings.cxx.env,
        inputs = [source],
        message = "Listing the ABI that %{label} promises",
        mnemonic = "TorchAbiHeaders",
        other_inputs = [preprocessor.headers, settings.toolchain.all_files],
        outputs = [output],
    )]

def _usable_toolkit(settings):
    return fail(settings.toolkit.problem) if settings.toolkit.problem else settings.toolkit

def _standard_unless_given(settings, copts):
    return [] if [flag for flag in copts if flag.startswith(("-std", "--std"))] else [settings.standard]

def _compile_cuda(ctx, settings, toolkit, preprocessor, unit):
    flags = _standard_unless_given(settings, settings.own.cuda_copts) + toolkit.copts
    flags += ["-rdc=true"] if ctx.attr.relocatable_device_code else []
    flags += preprocessor.define_flags + ["-I" if word == "-iquote" else word for word in preprocessor.include_flags]
    host_flags = settings.openmp_flags + _file_name_flags(ctx, preprocessor) + [flag for flag in unit.copts if not flag.startswith("-std=")]
    output = declare_object(ctx, unit)
    nvcc = nvcc_command(ctx, settings, toolkit.compiler, flags + settings.own.cuda_copts, host_flags + _unity_flags(ctx, preprocessor, unit), [unit.source, output])
    options = ["--compiler=nvcc", "--cuda-major=" + (settings.torch or toolkit).cuda_major]
    tools = [toolkit.files, settings.toolchain.all_files]
    env = settings.cxx.env | toolkit.env

    def compile_source(mnemonic, command, outputs, more_options = []):
        return _compile(ctx, mnemonic, preprocessor, unit, outputs, command, env, tools, [nvcc.host_flags], options = options + more_options, programs = toolkit.tools)

    if not ctx.attr.split_cuda_archs or unit.source.is_directory:
        return [compile_source("CudaCompile", nvcc.command, [output])]
    return split_cuda_steps(ctx, settings, unit, output, struct(
        command = nvcc.command,
        compile_source = compile_source,
        env = env,
        host_flags = nvcc.host_flags,
        options = options,
        tools = tools,
    ))

def compile_device(ctx, settings, preprocessor, unit):
    """Compiles a source with the accelerator's compiler.

    Args:
      ctx: the rule's context.
      settings: from compiler_settings.
      preprocessor: from preprocessor_inputs.
      unit: from build_variant.

    Returns:
      The steps. Their outputs include its objects.
    """
    toolkit = _usable_toolkit(settings)
    if toolkit.kind == "nvcc":
        return _compile_cuda(ctx, settings, toolkit, preprocessor, unit)
    is_hip = toolkit.kind == "hipcc"
    command = [toolkit.compiler, "-fPIC"] + ([] if unit.source.extension == "c" else [settings.standard])
    command += keeping_asserts(ctx, settings.optimisation) if is_hip else settings.optimisation
    command += toolkit.copts + preprocessor.define_flags + preprocessor.include_flags
    command += settings.own.hip_copts + ["-x", "hip"] if is_hip else settings.own.copts
    mnemonic = "HipCompile" if is_hip else "VendorCompile"
    outputs = [declare_object(ctx, unit)]
    return [_compile(ctx, mnemonic, preprocessor, unit, outputs, command, toolkit.env, [toolkit.files], options = ["--compiler=" + toolkit.kind], programs = toolkit.tools)]

def _common_architectures(steps, objects):
    """Returns the -gencode flags of these objects. nvlink would drop, unnoticed, the code for any other."""
    sources = {
        tuple([flag for flag in step.command if flag.startswith("-gencode")]): step.source
        for step in steps.to_list()
        if step.mnemonic == "CudaCompile" and step.outputs[0] in objects
    }
    if len(sources) > 1:
        fail("{} and {} are relocatable device code for different architectures, and cannot be linked. Give their targets the same `cuda_archs`.".format(*sources.values()[:2]))
    return list(sources.keys()[0])

def link_device_code(ctx, settings, built):
    """Links a variant's relocatable device code, if it has any.

    Args:
      ctx: the rule's context.
      settings: from compiler_settings.
      built: from build_variant.

    Returns:
      A struct of more `objects`, the `cc_info` that they need, and `steps`.
    """
    objects = built.relocatable_objects.to_list()
    if not objects:
        return struct(cc_info = CcInfo(), objects = [], steps = [])
    toolkit = _usable_toolkit(settings)
    if not toolkit.device_runtime:
        fail("relocatable_device_code needs nvcc, with libcudadevrt.a among the files of its toolchain.")
    output = ctx.actions.declare_file(built.folder + "/device_link.o")
    headers = toolkit.cc_info.compilation_context
    flags = ["--device-link"] + _common_architectures(built.all_steps, objects)
    flags += ["-I" + folder for folder in headers.system_includes.to_list()]
    nvcc = nvcc_command(ctx, settings, toolkit.compiler, flags, [], objects + [output])
    command = nvcc.command + ["-L" + file.dirname for file in toolkit.device_runtime] + [file.path for file in objects] + ["-o", output.path]
    step = run_step(
        ctx,
        "run_compiler",
        ["--compiler=nvcc"],
        command = command,
        env = settings.cxx.env | toolkit.env,
        inputs = objects + toolkit.device_runtime + [nvcc.host_flags],
        message = "Linking the device code of %{label}",
        mnemonic = "CudaDeviceLink",
        other_inputs = [toolkit.files, headers.headers, settings.toolchain.all_files],
        outputs = [output],
        programs = toolkit.tools,
    )
    runtime = cc_common.create_linker_input(
        owner = ctx.label,
        user_link_flags = [file.path for file in toolkit.device_runtime],
        additional_inputs = depset(toolkit.device_runtime),
    )
    return struct(cc_info = linking([runtime]), objects = [output], steps = [step])
