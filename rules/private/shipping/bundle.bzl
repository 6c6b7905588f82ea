"""deploy_bundle: a program with all that it needs, as a tar file."""

load("//rules/private/common:python_tool.bzl", "python_tool_attributes")
load("//rules/private/python:python_runtime.bzl", "PYTHON_ATTRIBUTE", "PythonRuntimeInfo")
load(":runfiles.bzl", "checked_folder", "empty_places", "files_by_place")
load(":tool.bzl", "write_archive")

def _deploy_bundle_impl(ctx):
    python = ctx.attr._python[PythonRuntimeInfo]
    if python.run_time_executable.startswith("/"):
        fail(("A bundle carries its Python and packages, and those of an environment ({}) stay where they are. " +
              "Build it with `locks`, and without `environment` or PYTORCH_PYTHON.").format(python.run_time_executable))
    binary = ctx.attr.binary[DefaultInfo]
    program = checked_folder("folder", ctx.attr.folder) + ctx.executable.binary.basename
    root = program + ".runfiles/"
    places = files_by_place(ctx, binary.default_runfiles)
    if binary.files_to_run.repo_mapping_manifest:
        places["_repo_mapping"] = binary.files_to_run.repo_mapping_manifest
    files = {program: ctx.executable.binary} | {root + place: file for place, file in places.items()}
    description = {
        "empty_files": [root + place for place in empty_places(ctx, binary.default_runfiles)],
        "files": {name: file.path for name, file in files.items()},
        "python_libraries": root + python.run_time_prefix + "/lib",
    }
    return write_archive(
        ctx,
        "write_bundle",
        description,
        ctx.outputs.tar,
        inputs = files.values(),
        mnemonic = "DeployBundle",
        progress_message = "Bundling %{label}",
    )

_deploy_bundle = rule(
    implementation = _deploy_bundle_impl,
    attrs = PYTHON_ATTRIBUTE | python_tool_attributes("//rules/private/shipping:write_bundle") | {
        "binary": attr.label(executable = True, cfg = "target", mandatory = True),
        "folder": attr.string(),
        "tar": attr.output(),
    },
)

def deploy_bundle(name, binary, folder = "", **kwargs):
    """`NAME.tar`: a program with its Python and packages, for a machine that has no Python.

    The tar is reproducible, and can be a container layer. See docs/workspace/bundles.md.

    Args:
      name: the target's name.
      binary: a `deploy_binary`, a `torch_py_binary`, or a `cc_binary` that links an interpreter.
        In the bundle it keeps its name, and has its `.runfiles` folder beside it.
      folder: where in the tar the program lies, such as "opt/app". By default at the top.
      **kwargs: common attributes.
    """
    _deploy_bundle(name = name, binary = binary, folder = folder, tar = name + ".tar", **kwargs)
