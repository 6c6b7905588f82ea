"""The command that links a Python module."""

load("@rules_cc//cc:defs.bzl", "cc_common")
load("//rules/private/common:py_info.bzl", "runfiles_path")
load("//rules/private/pypi:wheel_library.bzl", "path_below_site")
load(":libtorch.bzl", "is_shared_library")
load(":step.bzl", "run_step")

_ACTION = "c++-link-dynamic-library"

# Nothing refers to libtorch_cuda, but it registers the CUDA kernels.
_KEEP_LIBRARIES = "-Wl,--no-as-needed"

def _folder_of(path):
    return path.rpartition("/")[0]

def _library_arguments(library):
    """Returns the arguments and the Files that link a LibraryToLink, and its shared library."""
    archive = library.pic_static_library or library.static_library
    if archive and library.alwayslink and library.pic_objects:
        return [file.path for file in library.pic_objects], library.pic_objects, None
    if archive and library.alwayslink:
        return ["-Wl,--whole-archive", archive.path, "-Wl,--no-whole-archive"], [archive], None
    if archive:
        return [archive.path], [archive], None
    shared = library.resolved_symlink_dynamic_library or library.dynamic_library or library.interface_library
    return ["-L" + shared.dirname, "-l:" + shared.basename], [shared], shared

def _once_each(linker_inputs):
    """A library may come from two configurations; see dependencies.bzl. Its last place counts."""
    copies = {}
    for each in reversed(linker_inputs):
        files = [file for library in each.libraries for file in _library_arguments(library)[1]]
        key = each.owner, tuple([file.short_path for file in files] or each.user_link_flags)
        copies.setdefault(key, {})[files[0].root.path if files else ""] = each

    # The shortest folder is that of the command line's configuration, which others need too.
    return [by_folder[min(by_folder, key = len)] for by_folder in reversed(copies.values())]

def _dependencies(ctx, torch, cc_info):
    arguments, inputs, runfiles, site_folders = [], [], [], {"torch/lib": None}
    shared_libraries = []
    for linker_input in _once_each(cc_info.linking_context.linker_inputs.to_list()):
        for library in linker_input.libraries:
            more_arguments, files, shared = _library_arguments(library)
            arguments += more_arguments
            inputs += files
            if shared and torch.files.get(path_below_site(shared)) == shared:
                site_folders[_folder_of(path_below_site(shared))] = None
            elif library.dynamic_library and shared:
                runfiles.append(library.dynamic_library)
                shared_libraries.append(shared)
        arguments += linker_input.user_link_flags
        if "--as-needed" in " ".join(linker_input.user_link_flags):
            arguments.append(_KEEP_LIBRARIES)
        inputs += linker_input.additional_inputs
        for file in linker_input.additional_inputs:
            if torch.links.get(path_below_site(file)):
                site_folders[_folder_of(path_below_site(file))] = None
    folders = [_folder_of(runfiles_path(ctx, file)) for file in runfiles]
    return struct(
        arguments = arguments,
        inputs = inputs,
        runfiles = runfiles,
        runfiles_folders = folders,
        shared_libraries = shared_libraries,
        site_folders = site_folders.keys(),
    )

def _tool_options(ctx, torch, module, dependencies, inputs):
    """Returns those of link_module.py that describe the module and its libraries."""

    def of_wheels(*starts):
        return [file.path for file in inputs if path_below_site(file).startswith(starts) and is_shared_library(file.basename)]

    is_checked = module.variant == "cuda" and torch.cuda_major

    # With the stable ABI, a module may meet any later torch, even one for the CPU.
    of_cuda = ["nvidia/"] + (["torch/lib/libtorch_cuda.", "torch/lib/libc10_cuda."] if ctx.attr.torch_stable_abi else [])
    values = {
        "abi-headers": [file.path for file in module.abi_headers],
        "cuda-library": of_wheels(*of_cuda) if is_checked else [],
        "left-out": module.left_out,
        "module": [module.name],
        "own-init": [module.own_init],
        "py-limited-api": [ctx.attr.py_limited_api],
        "shared-library": [file.path for file in dependencies.shared_libraries],
        "torch-library": of_wheels("torch/lib/libtorch", "torch/lib/libc10"),
        "torch-stable-abi": [ctx.attr.torch_stable_abi],
        "variant": [module.variant],
    }
    return ["--{}={}".format(name, value) for name, each in values.items() for value in each if value]

def _search_path(torch, module, dependencies):
    """Finds torch from a module that is installed beside it, and from each place in the runfiles."""
    folders = ["$ORIGIN/" + "../" * module.depth + folder for folder in dependencies.site_folders]
    in_runfiles = list(dependencies.runfiles_folders)
    if not torch.run_time_site.startswith("/"):
        in_runfiles = [torch.run_time_site + "/" + folder for folder in dependencies.site_folders] + in_runfiles
    folders += ["$ORIGIN/" + "../" * place.count("/") + folder for place in module.places for folder in in_runfiles]
    return [word for folder in {each: None for each in folders} for word in ("-Xlinker", "-rpath", "-Xlinker", folder)]

def link_module(ctx, settings, output, objects, cc_info, module):
    """Links one variant of a torch_extension.

    Args:
      ctx: the rule's context.
      settings: from compiler_settings.
      output: the shared library.
      objects: its own object files.
      cc_info: all else that it links.
      module: a struct of its `name` and `variant`, its `depth` below the import root, its `places`
        in the runfiles, `own_init`: the name that the sources' PyInit function was given,
        `abi_headers`: the output of preprocess_abi_headers if any, and sentences about what is `left_out`.

    Returns:
      A struct of the `step`, and `runfiles`: the shared libraries that are not torch's.
    """
    torch = settings.torch
    variables = cc_common.create_link_variables(
        feature_configuration = settings.features,
        cc_toolchain = settings.toolchain,
        is_linking_dynamic_library = True,
        user_link_flags = ctx.fragments.cpp.linkopts,
    )
    query = {"action_name": _ACTION, "feature_configuration": settings.features}
    dependencies = _dependencies(ctx, torch, cc_info)
    bindings = [] if ctx.attr.py_limited_api or ctx.attr.torch_stable_abi else [torch.files["torch/lib/libtorch_python.so"]]
    cxx_runtime = settings.toolchain.static_runtime_lib(feature_configuration = settings.features).to_list()

    command = [cc_common.get_tool_for_action(**query), "-o", output.path, "-Wl,-init=rules_pytorch_check"]
    command += _search_path(torch, module, dependencies) + [file.path for file in objects]
    command += [_KEEP_LIBRARIES] + dependencies.arguments
    command += ["-Wl,--as-needed"] + [file.path for file in bindings + cxx_runtime] + [_KEEP_LIBRARIES]
    command += cc_common.get_memory_inefficient_command_line(variables = variables, **query)
    command += ["-s"] if ctx.attr.strip else []
    libpython = [file for file in torch.python.library_files if file.path == torch.python.prefix + "/" + torch.python.libpython][0]
    inputs = depset(objects + dependencies.inputs + bindings + cxx_runtime + module.abi_headers + [libpython]).to_list()
    step = run_step(
        ctx,
        "link_module",
        ["--output=" + output.path, "--libpython=" + libpython.path] + _tool_options(ctx, torch, module, dependencies, inputs),
        command = command,
        env = cc_common.get_environment_variables(variables = variables, **query),
        inputs = inputs,
        message = "Linking " + module.name,
        mnemonic = "TorchLink",
        other_inputs = [settings.toolchain.all_files],
        outputs = [output],
    )
    return struct(runfiles = dependencies.runfiles, step = step)
