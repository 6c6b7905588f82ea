"""The targets of @pytorch_python."""

load("@pytorch_settings//:settings.bzl", "STACKS")
load("@rules_cc//cc:defs.bzl", "cc_library")
load("@rules_pytorch_host//:host.bzl", "HOST_PROCESSOR")
load("//rules/private/common:processors.bzl", "PROCESSORS", "by_processor")
load("//rules/private/common:py_info.bzl", "runfiles_path")
load("//rules/private/common:repository_tool.bzl", "python_repository_name")
load("//rules/private/common:stacks.bzl", "by_stack", "lock_key")
load("//rules/private/common:supported.bzl", "ONLY_ON_KNOWN_PROCESSORS")

PythonRuntimeInfo = provider(
    "The configured CPython. At run time, a path is absolute or from the root of the runfiles.",
    fields = {
        "executable": "File: the interpreter, for actions.",
        "extension_suffix": "str: such as .cpython-311-x86_64-linux-gnu.so.",
        "files": "depset of File: all that the interpreter needs to run.",
        "libpython": "str: its path below the prefix.",
        "library_files": "list of File: libpython, the standard library and what they link.",
        "prefix": "str: the folder of these files, for actions.",
        "run_time_executable": "str: the interpreter.",
        "run_time_prefix": "str: sys.base_prefix.",
        "run_time_sites": "list of str: the site-packages folders of the user's environment.",
        "stdlib": "str: its folder below the prefix, such as lib/python3.11.",
        "version": "str: such as 3.11.",
    },
)

def _python_runtime_impl(ctx):
    description = json.decode(ctx.attr.description)
    executable = ctx.file.executable
    below_prefix = "/" + description["executable"]
    in_runfiles = runfiles_path(ctx, executable)
    environment = description["environment"]
    files = depset([executable] + ctx.files.library_files + ctx.files.other_files)
    return [
        DefaultInfo(runfiles = ctx.runfiles(transitive_files = None if environment else files)),
        PythonRuntimeInfo(
            executable = executable,
            extension_suffix = description["extension_suffix"],
            files = files,
            libpython = description["libpython"],
            library_files = ctx.files.library_files,
            prefix = executable.path.removesuffix(below_prefix),
            run_time_executable = environment or in_runfiles,
            run_time_prefix = description["base_prefix"] if environment else in_runfiles.removesuffix(below_prefix),
            run_time_sites = description["site_folders"] if environment else [],
            stdlib = description["stdlib"],
            version = description["version"],
        ),
    ]

_python_runtime = rule(
    implementation = _python_runtime_impl,
    attrs = {
        "description": attr.string(),
        "executable": attr.label(allow_single_file = True),
        "library_files": attr.label_list(allow_files = True),
        "other_files": attr.label_list(allow_files = True),
    },
)

def pinned_python(version):
    """Returns the label of a pinned Python, whatever the stack flag says."""
    return _pinned(version, HOST_PROCESSOR or PROCESSORS.keys()[0], "own_python")

def _pinned(version, processor, target):
    return Label("@{}//:{}".format(python_repository_name(version, processor), target))

def python_targets(name, description):
    """Declares the interpreter and its headers. Both follow the platform's processor.

    NAME follows the stack flag too, and own_NAME keeps this version. local_NAME has this repository's files.

    Args:
      name: the interpreter's target.
      description: what probe_python.py found.
    """
    headers = ["prefix/" + path for path in description["header_files"]]
    _python_runtime(
        name = "local_" + name,
        description = json.encode({key: value for key, value in description.items() if not key.endswith("_files")}),
        executable = "prefix/" + description["executable"],
        library_files = ["prefix/" + path for path in description["library_files"]],
        # torch.compile needs the headers at run time.
        other_files = headers + native.glob(["prefix/{}/**/*.pyc".format(description["stdlib"])], allow_empty = True),
        target_compatible_with = ONLY_ON_KNOWN_PROCESSORS,
        visibility = ["//visibility:public"],
    )
    cc_library(
        name = "local_headers",
        hdrs = headers,
        includes = ["prefix/" + description["include"]],
        target_compatible_with = ONLY_ON_KNOWN_PROCESSORS,
        visibility = ["//visibility:public"],
    )
    for target in (name, "headers"):
        others = {each: _pinned(description["version"], each, "local_" + target) for each in PROCESSORS if each != description["processor"]}
        native.alias(name = "own_" + target, actual = by_processor(others, "local_" + target), visibility = ["//visibility:public"])
        for stack, version in STACKS.items():
            of_processors = {each: _pinned(version, each, "local_" + target) for each in PROCESSORS}
            native.alias(name = lock_key(stack, target), actual = by_processor(of_processors, "local_" + target), tags = ["manual"])
        of_stacks = {stack: lock_key(stack, target) for stack in STACKS}
        native.alias(name = target, actual = by_stack(of_stacks, "own_" + target), visibility = ["//visibility:public"])

PYTHON_ATTRIBUTE = {"_python": attr.label(default = "@pytorch_python//:python", providers = [PythonRuntimeInfo])}
