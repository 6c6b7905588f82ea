"""Runs a program of rules/private/tools in an action, with the configured Python."""

load("//rules/private:python_runtime.bzl", "PYTHON_ATTRIBUTE", "PythonRuntimeInfo")

def python_tool_attributes(module):
    """Returns the attributes of a rule that runs `module`."""
    return PYTHON_ATTRIBUTE | {
        "_" + module: attr.label_list(
            allow_files = True,
            default = ["//rules/private/tools:{}.py".format(name) for name in (module, "setup_error")],
        ),
    }

def run_python_tool(ctx, module, arguments, tools = [], **kwargs):
    """As ctx.actions.run. `tools` is a list of depsets."""
    python = ctx.attr._python[PythonRuntimeInfo]
    sources = getattr(ctx.files, "_" + module)
    ctx.actions.run(
        executable = python.executable,
        arguments = ["-B", "-S", "-X", "utf8", sources[0].path] + arguments,
        tools = depset(sources, transitive = [python.files] + tools),
        # The seed keeps .pyc files reproducible.
        env = {"PATH": "/usr/bin:/bin", "PYTHONHASHSEED": "0", "PYTHONPATH": sources[0].dirname},
        **kwargs
    )
