"""Packs: the files that travel in a payload, named from sys.prefix."""

load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")
load("//rules/private/common:python_tool.bzl", "python_tool_attributes", "run_python_tool")
load("//rules/private/python:python_runtime.bzl", "PYTHON_ATTRIBUTE", "PythonRuntimeInfo")
load("//rules/private/toolchain:binutils.bzl", "binutil")

# On sys.path; see interpreter/guest/native/entry.cc.
MODULES_FOLDER = "lib/embedded/"

PACK_ATTRIBUTES = python_tool_attributes("//rules/private/embed:pack_files")

def pack_files(ctx, files, toolchain = None):
    """Packs files. The rule needs PACK_ATTRIBUTES.

    Args:
      ctx: the rule's context.
      files: File by its name in the pack.
      toolchain: a C++ toolchain, to strip the libraries with.

    Returns:
      The pack, a File.
    """
    pack = ctx.actions.declare_file(ctx.label.name + ".pack")
    arguments = ctx.actions.args().use_param_file("@%s", use_always = True).set_param_file_format("multiline")
    arguments.add("--output", pack)
    if toolchain:
        arguments.add("--objcopy", binutil(ctx, "objcopy"))
    for name, file in files.items():
        arguments.add_all("--file", [name, file], expand_directories = False)
    run_python_tool(
        ctx,
        "pack_files",
        [arguments],
        tools = [toolchain.all_files] if toolchain else [],
        inputs = files.values(),
        outputs = [pack],
        mnemonic = "PackPythonFiles",
        progress_message = "Packing %{label}",
    )
    return pack

def _standard_library_pack_impl(ctx):
    python = ctx.attr._python[PythonRuntimeInfo]
    files = {file.path.removeprefix(python.prefix + "/"): file for file in python.library_files}
    return [DefaultInfo(files = depset([pack_files(ctx, files, find_cc_toolchain(ctx))]))]

standard_library_pack = rule(
    implementation = _standard_library_pack_impl,
    doc = "libpython, the standard library, and the libraries that they need.",
    attrs = PACK_ATTRIBUTES | PYTHON_ATTRIBUTE,
    fragments = ["cpp"],
    toolchains = use_cc_toolchain(),
)

def _module_pack_impl(ctx):
    package = "/" + ctx.label.package + "/"
    files = {MODULES_FOLDER + ("/" + file.short_path).rpartition(package)[2]: file for file in ctx.files.srcs}
    return [DefaultInfo(files = depset([pack_files(ctx, files)]))]

module_pack = rule(
    implementation = _module_pack_impl,
    doc = "Modules, importable by their paths from this package.",
    attrs = PACK_ATTRIBUTES | {"srcs": attr.label_list(allow_files = [".py"])},
)
