"""torch_py_binary and torch_pytest. They start the configured Python themselves, because
toolchain resolution may pick one that the wheels do not fit."""

load("//rules/private/common:arguments.bzl", "known_bool")
load("//rules/private/common:flags.bzl", "needs_gpu")
load("//rules/private/common:py_info.bzl", "ANY_PY_INFO")
load("//rules/private/common:supported.bzl", "only_where_supported")
load(":python_context.bzl", "CONTEXT_ATTRIBUTES", "python_context")

def _import_folder(ctx, folder):
    parts = [ctx.label.workspace_name or ctx.workspace_name]
    for part in (ctx.label.package + "/" + folder).split("/"):
        if part == ".." and len(parts) == 1:
            fail("imports: {} leads out of the repository.".format(repr(folder)))
        if part == "..":
            parts.pop()
        elif part not in ("", "."):
            parts.append(part)
    return "/".join(parts)

def _main_file(ctx):
    if ctx.file.main:
        return ctx.file.main
    named = [file for file in ctx.files.srcs if ("/" + file.path).endswith("/" + ctx.label.name + ".py")]
    if len(named or ctx.files.srcs) != 1:
        fail("srcs has no {}.py. Name the file to run in `main`.".format(ctx.label.name))
    return (named or ctx.files.srcs)[0]

def _providers(ctx, program, tools = []):
    launcher = ctx.actions.declare_file(ctx.label.name)
    imports = [_import_folder(ctx, folder) for folder in ctx.attr.imports]
    context = python_context(ctx, ctx.attr.deps + ctx.attr._always, launcher, imports, program, asan = ctx.files._asan)
    own = ctx.runfiles(ctx.files.srcs + ctx.files.data + tools)
    runfiles = context.runfiles.merge_all([own] + [each[DefaultInfo].default_runfiles for each in ctx.attr.data])
    environment = {name: ctx.expand_location(value, ctx.attr.data) for name, value in ctx.attr.env.items()}
    return [
        DefaultInfo(executable = launcher, runfiles = runfiles),
        RunEnvironmentInfo(environment, getattr(ctx.attr, "env_inherit", [])),
        coverage_common.instrumented_files_info(ctx, source_attributes = ["srcs"], dependency_attributes = ["data", "deps", "_coverage_tools"]),
    ]

def _torch_py_binary_impl(ctx):
    return _providers(ctx, [_main_file(ctx)])

def _torch_pytest_impl(ctx):
    tests = [file for file in ctx.files.srcs if file.basename not in ("conftest.py", "__init__.py")]
    if not tests:
        fail("srcs has no test file.")
    tools = ctx.files._coverage_tools
    package = [file for file in tools if file.path.endswith("/site/coverage/__init__.py")]
    measuring = [ctx.file._coverage_runner] + package if package else []
    return _providers(ctx, measuring + [ctx.file._runner] + tests, tools)

_ATTRIBUTES = CONTEXT_ATTRIBUTES | {
    "data": attr.label_list(allow_files = True, doc = "Files for run time."),
    "deps": attr.label_list(providers = ANY_PY_INFO),
    "env": attr.string_dict(doc = "Variables for the program. `$(location)` finds `data`."),
    "imports": attr.string_list(doc = "Folders for its import path, relative to the package."),
    "srcs": attr.label_list(allow_files = [".py"], mandatory = True),
    "_asan": attr.label(default = "//rules/private/toolchain:asan_runtime_if_used"),
}

_torch_py_binary = rule(
    implementation = _torch_py_binary_impl,
    attrs = _ATTRIBUTES | {
        "main": attr.label(allow_single_file = [".py"]),
        "_always": attr.label_list(default = ["@pytorch//:torch"]),
    },
    executable = True,
)

_torch_pytest_test = rule(
    implementation = _torch_pytest_impl,
    attrs = _ATTRIBUTES | {
        "env_inherit": attr.string_list(),
        "_always": attr.label_list(default = ["@pytorch//:torch", "@pytorch//pkg:pytest"]),
        "_coverage_runner": attr.label(default = "//rules/private/python:launch/run_with_coverage.py", allow_single_file = True),
        "_coverage_tools": attr.label(default = "//rules/private/python:coverage_tools_if_used"),
        "_runner": attr.label(default = "//rules/private/python:launch/run_pytest.py", allow_single_file = True),
    },
    test = True,
)

def torch_py_binary(name, srcs, deps = [], main = None, **kwargs):
    """A Python program that runs on the configured Python and torch.

    Args:
      name: the program's name.
      srcs: its sources.
      deps: Python libraries. torch and numpy are always there.
      main: the file to run. By default NAME.py, or the only source.
      **kwargs: the attributes above, and common ones.
    """
    _torch_py_binary(name = name, srcs = srcs, deps = deps, main = main, **only_where_supported(kwargs))

def torch_pytest(name, srcs, deps = [], data = [], requires_gpu = False, **kwargs):
    """Runs pytest on the configured Python and torch. `--test_arg` goes to pytest.

    Args:
      name: the test's name.
      srcs: the test files, and any conftest.py.
      deps: Python libraries. torch, numpy and pytest are always there.
      data: files that the tests read, and programs that they run.
      requires_gpu: skip it, visibly, unless the accelerator is a GPU and the machine has one.
      **kwargs: `env`, `env_inherit` and `imports` as for py_test, and common attributes.
    """
    if known_bool("requires_gpu", requires_gpu):
        kwargs["target_compatible_with"] = kwargs.get("target_compatible_with", []) + needs_gpu()
    _torch_pytest_test(name = name, srcs = srcs, deps = deps, data = data, **only_where_supported(kwargs))
