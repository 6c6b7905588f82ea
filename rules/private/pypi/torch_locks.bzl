"""torch_locks. It needs nothing of @pytorch, so it works while the locks are missing or wrong."""

load("//rules/private/common:flags.bzl", "fail_choice")
load("//rules/private/python:python_repository.bzl", "PYTHON_VERSIONS")
load("//rules/private/python:python_runtime.bzl", "PythonRuntimeInfo", "pinned_python")

# Bazel starts tests, and what it runs, in the runfiles.
_SCRIPT = """\
#!/bin/sh
root=$PWD
export PYTHONPATH={tools}:"$root"/{pip} PYTHONNOUSERSITE=1
unset PYTHONHOME
cd {folder} && exec {python} -B -X utf8 -m lock_requirements {arguments}
"""

def _quote(text):
    return "'" + text.replace("'", "'\\''") + "'"

def _lock_command_impl(ctx):
    python = ctx.attr.python[PythonRuntimeInfo].run_time_executable
    package = ctx.label.package or "."
    arguments = [ctx.file.src.short_path] + ["--lock={}={}/{}".format(each, package, lock) for each, lock in ctx.attr.locks.items()]
    last = _quote("--check=" + ctx.attr.remedy) if ctx.attr.remedy else '"$@"'
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    ctx.actions.write(script, is_executable = True, content = _SCRIPT.format(
        arguments = " ".join([_quote(each) for each in arguments] + [last]),
        folder = "." if ctx.attr.remedy else "\"${BUILD_WORKSPACE_DIRECTORY:?use bazel run}\"",
        pip = _quote(ctx.files._pip[0].short_path.partition("/site/")[0] + "/site"),
        python = ("" if python.startswith("/") else "\"$root\"/../") + _quote(python),
        tools = ":".join({'"$root"/' + _quote(file.short_path.rpartition("/")[0]): None for file in ctx.files._modules}),
    ))
    runfiles = ctx.runfiles([ctx.file.src] + ctx.files.data + ctx.files._modules + ctx.files._pip)
    return [DefaultInfo(executable = script, runfiles = runfiles.merge(ctx.attr.python[DefaultInfo].default_runfiles))]

_ATTRIBUTES = {
    "data": attr.label_list(allow_files = True),
    "locks": attr.string_dict(allow_empty = False),
    "python": attr.label(default = "@pytorch_python//:own_python"),
    "remedy": attr.string(),
    "src": attr.label(allow_single_file = True),
    "_modules": attr.label(default = "//rules/private/pypi:lock_command"),
    "_pip": attr.label_list(default = ["@pytorch_tools//:pip", "@pytorch_tools//:packaging"]),
}

_update = rule(implementation = _lock_command_impl, attrs = _ATTRIBUTES, executable = True)
_fresh_test = rule(implementation = _lock_command_impl, attrs = _ATTRIBUTES, test = True)

def torch_locks(name, src, locks, data = [], python_version = None, **kwargs):
    """`NAME.update` turns a requirements file into hashed locks. `NAME_test` fails if they are stale.

    The test needs no network.

    Args:
      name: the prefix of both targets' names.
      src: a requirements file that asks for torch.
      locks: the files to write in this package, by accelerator and processor: `{"cpu": "cpu.txt", "cpu-aarch64": "arm.txt"}`.
      data: the files that `src` includes with `-r` or `-c`.
      python_version: the Python version to lock for. The default is the workspace's.
      **kwargs: common attributes, such as `tags` and `visibility`.
    """
    for lock in locks.values():
        if lock.startswith(("/", "@")):
            fail("locks: {} is not a path in this package. Write it as \"cpu.txt\".".format(repr(lock)))
        if lock.endswith(".toml"):
            fail("locks: torch_locks writes requirements files, so {} cannot be one. uv and pip write a pylock.toml.".format(repr(lock)))
    if python_version:
        if python_version not in PYTHON_VERSIONS:
            fail_choice("python_version", python_version, PYTHON_VERSIONS)
        kwargs["python"] = pinned_python(python_version)
    paths = {accelerator: lock.removeprefix(":") for accelerator, lock in locks.items()}
    _update(name = name + ".update", src = src, locks = paths, **kwargs)
    _fresh_test(
        name = name + "_test",
        src = src,
        data = data + native.glob(paths.values(), allow_empty = True),
        locks = paths,
        remedy = "bazel run //{}:{}.update".format(native.package_name(), name),
        size = "small",
        **kwargs
    )
