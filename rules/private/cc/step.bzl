"""Actions that also describe themselves, so that ninja can repeat them outside Bazel."""

load("//rules/private/common:python_tool.bzl", "python_tool_attributes", "tool_arguments")
load("//rules/private/python:python_runtime.bzl", "PythonRuntimeInfo")
load(":resources.bzl", "resource_set")

STEP_ATTRIBUTES = python_tool_attributes(
    "//rules/private/cc:hipify_sources",
    "//rules/private/cc:link_module",
    "//rules/private/cc:run_compiler",
) | {
    # The same in every stack, so that these share a library that does not use torch.
    "_tool_python": attr.label(default = "@pytorch_python//:own_python", cfg = "exec"),
}

def run_step(
        ctx,
        tool,
        options,
        mnemonic,
        message,
        inputs,
        outputs,
        command = [],
        other_inputs = [],
        programs = [],
        env = {},
        compilation = None,
        local = False,
        resources = None):
    """Runs a Python tool. The rule needs STEP_ATTRIBUTES.

    Args:
      ctx: the rule's context.
      tool: one of STEP_ATTRIBUTES.
      options: the tool's arguments.
      mnemonic: as for ctx.actions.run.
      message: its progress message.
      inputs: the Files that ninja must know of.
      outputs: Files.
      command: what the tool runs.
      other_inputs: depsets of headers and programs.
      programs: the FilesToRunProvider of each one that needs its runfiles.
      env: more environment variables.
      compilation: a struct of `source`, `editor_command`, the `grouped` sources that it includes, and `headers`: a depset of the
        inputs that only count if the compiler lists them in OUTPUT.d.
      local: whether the output only suits this machine.
      resources: from compile_resources.

    Returns:
      A struct for BuildStepsInfo.
    """
    python = ctx.attr._tool_python[PythonRuntimeInfo]
    modules = getattr(ctx.files, "_" + tool)
    start = ["-E"] + tool_arguments(ctx, tool) + options
    end = ["--"] + command if command else []
    all_inputs = depset(inputs + modules, transitive = other_inputs + [python.files])
    pruning, unused = [], None
    if compilation:
        unused = ctx.actions.declare_file(outputs[0].basename + ".unused", sibling = outputs[0])
        headers = ctx.actions.args().add_all(compilation.headers)
        headers.use_param_file("--headers=%s", use_always = True).set_param_file_format("multiline")
        pruning = [headers, "--unused=" + unused.path]
    ctx.actions.run(
        executable = python.executable,
        arguments = start + pruning + end,
        inputs = all_inputs,
        outputs = outputs + ([unused] if unused else []),
        tools = programs,
        unused_inputs_list = unused,
        # Keeps the sandbox's path out of debug information and precompiled headers.
        env = env | {"PWD": "/proc/self/cwd"},
        use_default_shell_env = True,
        execution_requirements = {"no-cache": "1", "no-remote": "1"} if local else {},
        mnemonic = mnemonic,
        progress_message = message,
        resource_set = resource_set(resources) if resources else None,
    )
    return struct(
        all_inputs = all_inputs,
        command = tuple([python.executable.path] + start + end),
        editor_command = tuple(compilation.editor_command) if compilation else (),
        env = tuple(env.items()),
        grouped = tuple([file.path for file in compilation.grouped]) if compilation else (),
        inputs = tuple(inputs),
        mnemonic = mnemonic,
        outputs = tuple(outputs),
        resources = resources,
        source = compilation.source.path if compilation else None,
    )

def failing_output(ctx, message):
    """Returns a File that fails to build with `message`.

    Unlike fail(), this spares a dependent that leaves the target out, as torch_op_set does.

    Args:
      ctx: the rule's context.
      message: the cause and the remedy.
    """
    output = ctx.actions.declare_file(ctx.label.name + ".unavailable")
    ctx.actions.run_shell(
        command = 'printf "%s\\n" "$1" >&2; exit 1',
        arguments = [message],
        outputs = [output],
        mnemonic = "NoVariant",
    )
    return output
