"""torch_wheel_test: a wheel, as those who install it will have it."""

load("//rules/private/common:py_info.bzl", "ANY_PY_INFO", "runfiles_path")
load("//rules/private/common:supported.bzl", "only_where_supported")
load("//rules/private/python:python_context.bzl", "CONTEXT_ATTRIBUTES", "python_context")
load(":wheel.bzl", "TorchWheelInfo")

def _torch_wheel_test_impl(ctx):
    wheel = ctx.attr.wheel[TorchWheelInfo]
    description = ctx.actions.declare_file(ctx.label.name + ".json")
    ctx.actions.write(description, json.encode({
        "data": [runfiles_path(ctx, file) for file in ctx.files.data],
        "imports": wheel.imports.to_list(),
        "pip": runfiles_path(ctx, ctx.files._pip[0]).partition("/site/")[0] + "/site",
        "run_pytest": runfiles_path(ctx, ctx.file._run_pytest),
        "srcs": [runfiles_path(ctx, file) for file in ctx.files.srcs],
        "wheel": runfiles_path(ctx, wheel.file),
        "workspace": ctx.workspace_name,
    }))
    launcher = ctx.actions.declare_file(ctx.label.name)
    context = python_context(ctx, ctx.attr.deps + ctx.attr._always, launcher, program = [ctx.file._runner, description])
    own = ctx.runfiles([wheel.file, ctx.file._run_pytest] + ctx.files.srcs + ctx.files.data + ctx.files._pip)
    return [DefaultInfo(executable = launcher, runfiles = context.runfiles.merge_all([own, wheel.runfiles]))]

_torch_wheel_test = rule(
    implementation = _torch_wheel_test_impl,
    attrs = CONTEXT_ATTRIBUTES | {
        "data": attr.label_list(allow_files = True, doc = "Files that the tests read, by their paths from the workspace's root."),
        "deps": attr.label_list(providers = ANY_PY_INFO, doc = "Distributions that the wheel requires, but that its own `deps` do not depend on."),
        "srcs": attr.label_list(allow_files = [".py"]),
        "wheel": attr.label(providers = [TorchWheelInfo]),
        "_always": attr.label_list(default = ["@pytorch//:torch", "@pytorch//pkg:packaging", "@pytorch//pkg:pytest"]),
        "_pip": attr.label(default = "@pytorch_tools//:pip"),
        "_run_pytest": attr.label(default = "//rules/private/python:launch/run_pytest.py", allow_single_file = True),
        "_runner": attr.label(default = "//rules/private/shipping:test_wheel.py", allow_single_file = True),
    },
    test = True,
)

def torch_wheel_test(name, wheel, srcs = [], **kwargs):
    """Installs a wheel and only what it requires, imports each of its modules, and runs `srcs` with pytest.

    It needs no network: the requirements come from the lock. See docs/kernels/wheels.md.

    Args:
      name: the test's name.
      wheel: a `torch_wheel`.
      srcs: test files, and any conftest.py. They see the installed wheel, and not its sources.
      **kwargs: the attributes above, and common ones.
    """
    _torch_wheel_test(name = name, srcs = srcs, wheel = wheel, **only_where_supported(kwargs))
