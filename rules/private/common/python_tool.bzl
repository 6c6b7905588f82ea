"""Runs a Python tool of ours in an action, with the configured Python for the execution platform.

A tool is a filegroup: the module of the same name, and those that it imports. Some of these may be
packages of @pytorch_tools, below its folder site.
"""

load("//rules/private/python:python_runtime.bzl", "PythonRuntimeInfo")

# PYTHONPATH would reach the programs that a tool starts too.
_START = "import sys; sys.path[:1] = sys.argv.pop(1).split(':'); import runpy; runpy.run_module(sys.argv.pop(1), None, '__main__', True)"

def python_tool_attributes(*tools):
    """Returns the attributes of a rule that runs the tools with these labels."""
    python = attr.label(default = "@pytorch_python//:python", cfg = "exec", providers = [PythonRuntimeInfo])
    return {"_tool_python": python} | {"_" + Label(tool).name: attr.label(default = tool) for tool in tools}

def tool_arguments(ctx, tool):
    """Returns the arguments with which Python starts the tool of this name."""
    folders = {"".join(file.dirname.partition("/site/")[:2]): None for file in getattr(ctx.files, "_" + tool)}
    return ["-B", "-S", "-X", "utf8", "-c", _START, ":".join(folders), tool]

def run_python_tool(ctx, tool, arguments, tools = [], **kwargs):
    """As ctx.actions.run. `tools` is a list of depsets."""
    python = ctx.attr._tool_python[PythonRuntimeInfo]
    ctx.actions.run(
        executable = python.executable,
        arguments = tool_arguments(ctx, tool) + arguments,
        tools = depset(getattr(ctx.files, "_" + tool), transitive = [python.files] + tools),
        # The seed keeps .pyc files reproducible.
        env = {"PATH": "/usr/bin:/bin", "PYTHONHASHSEED": "0"},
        **kwargs
    )
