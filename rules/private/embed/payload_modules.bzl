"""The `frozen` and `builtins` of an embedded_interpreter."""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common")
load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")
load("//rules/private/common:flavour.bzl", "flavour_attributes", "flavour_transition")
load("//rules/private/common:py_info.bzl", "ANY_PY_INFO", "merged_py_infos", "py_info_of", "runfiles_path")
load("//rules/private/common:python_tool.bzl", "python_tool_attributes", "run_python_tool")
load("//rules/private/pypi:wheel_library.bzl", "PACKAGES_FOLDER", "WheelInfo")
load("//rules/private/python:python_context.bzl", "CONTEXT_ATTRIBUTES", "python_context")
load("//rules/private/toolchain:binutils.bzl", "binutil")
load(":file_pack.bzl", "PACK_ATTRIBUTES", "pack_files")

PayloadModulesInfo = provider("What a payload takes in beside the linked code.", fields = {
    "folders": "list of str: the import folders in `pack`, from sys.prefix.",
    "pack": "File: the Python libraries, laid out below frozen/ as they would be in runfiles.",
    "shared_libraries": "list of File: those that the linked modules need, except from wheels.",
})

_FROZEN_FOLDER = "frozen/"

def _is_python(target):
    return any([kinds[0] in target for kinds in ANY_PY_INFO])

def _is_from_wheel(library):
    # The links that libtorch.bzl makes.
    return "/_solib_" in library.path and "_wheels/" in library.path

def _manifest_values(context, key):
    return [line.removeprefix(key + "=") for line in context.manifest if line.startswith(key + "=")]

def _wheel_files(wheel):
    if any([path.endswith(".so") or ".so." in path for path in wheel.files]):
        fail("The wheel {} has native libraries, so it cannot be frozen. Put it in the program's py_deps.".format(wheel.distribution))
    return {wheel.run_time_site + "/" + path: file for path, file in wheel.files.items()}

def _root_symlinks(runfiles, of_wheels):
    links = runfiles.root_symlinks.to_list()
    return {link.path: link.target_file for link in links if link.path.startswith(PACKAGES_FOLDER + "/") == of_wheels}

def _python_files(ctx, libraries):
    """Returns File by its path in runfiles. Wheels that are only depended on stay out."""
    runfiles = ctx.runfiles().merge_all([library[DefaultInfo].default_runfiles for library in libraries])
    own = [py_info_of(library).transitive_sources for library in libraries] + [runfiles.files]
    files = {runfiles_path(ctx, file): file for file in depset(transitive = own).to_list() if not _is_from_wheel(file)}
    files |= {ctx.workspace_name + "/" + link.path: link.target_file for link in runfiles.symlinks.to_list()}
    files |= _root_symlinks(runfiles, of_wheels = False)
    for library in libraries:
        if WheelInfo in library:
            files |= _wheel_files(library[WheelInfo])
    return files

def _libraries_to_link(target):
    return [library for each in target[CcInfo].linking_context.linker_inputs.to_list() for library in each.libraries]

def _static_code(library):
    archive = library.pic_static_library or library.static_library
    return [archive] if archive else []

def _write_module_table(ctx, linked, folders, files):
    """Returns the source that registers the linked modules. Making it checks all module names."""
    source = ctx.actions.declare_file(ctx.label.name + ".cc")
    toolchain = find_cc_toolchain(ctx)
    arguments = ctx.actions.args().use_param_file("@%s", use_always = True).set_param_file_format("multiline")
    arguments.add("--output", source).add("--nm", binutil(ctx, "nm"))
    arguments.add_all(folders, format_each = "--folder=%s")
    for path, file in files.items():
        arguments.add_all("--frozen", [path, file.short_path])
    archives = []
    for target in linked:
        own = [file for library in _libraries_to_link(target) for file in _static_code(library)]
        arguments.add_all("--builtin", [str(target.label).lstrip("@")] + own)
        archives += own
    run_python_tool(
        ctx,
        "module_table",
        [arguments],
        tools = [toolchain.all_files],
        inputs = archives,
        outputs = [source],
        mnemonic = "ListPayloadModules",
        progress_message = "Listing the modules of %{label}",
    )
    return source

def _payload_modules_impl(ctx):
    # A torch_extension stays the library that it is. Linked as objects, two of them would clash in
    # their global names, and their operators would load torch before Python starts.
    python = ctx.attr.frozen + [target for target in ctx.attr.builtins if _is_python(target)]
    linked = [target for target in ctx.attr.builtins if not _is_python(target)]

    context = python_context(ctx, python, ctx.actions.declare_file(ctx.label.name + ".python"))
    sites = [site for site in _manifest_values(context, "site") if not site.startswith("/")]
    folders = _manifest_values(context, "import") + sites if python else []
    files = _python_files(ctx, python)
    shared = {
        library.dynamic_library: None
        for target in linked
        for library in _libraries_to_link(target)
        if library.dynamic_library and not _static_code(library) and not _is_from_wheel(library.dynamic_library)
    }
    return merged_py_infos([], imports = sites) + [
        CcInfo(linking_context = cc_common.merge_cc_infos(cc_infos = [target[CcInfo] for target in linked]).linking_context),
        DefaultInfo(
            files = depset([_write_module_table(ctx, linked, folders, files)]),
            runfiles = ctx.runfiles(root_symlinks = _root_symlinks(context.runfiles, of_wheels = True)),
        ),
        PayloadModulesInfo(
            folders = [(_FROZEN_FOLDER + folder).removesuffix("/.") for folder in folders],
            pack = pack_files(ctx, {_FROZEN_FOLDER + path: file for path, file in files.items()}),
            shared_libraries = shared.keys(),
        ),
    ]

payload_modules = rule(
    implementation = _payload_modules_impl,
    doc = "Its file is a C++ source, and its CcInfo what that needs. Both go into the payload's library.",
    attrs = CONTEXT_ATTRIBUTES | PACK_ATTRIBUTES | flavour_attributes() | python_tool_attributes("//rules/private/embed:module_table") | {
        "accelerator": attr.string(),
        "builtins": attr.label_list(providers = ANY_PY_INFO + [[CcInfo]], cfg = flavour_transition),
        "frozen": attr.label_list(providers = ANY_PY_INFO, cfg = flavour_transition),
    },
    fragments = ["cpp"],
    toolchains = use_cc_toolchain(),
)
