"""torch_compile_commands: the build's commands, for editors and for ninja."""

load("//rules/private/python:python_context.bzl", "CONTEXT_ATTRIBUTES", "python_context")
load(":build_variant.bzl", "steps_info")
load(":providers.bzl", "BuildStepsInfo")

def describe_step(step):
    """Returns the Step of export_commands.py."""
    return {
        "command": step.command,
        "editor_command": step.editor_command,
        "env": dict(step.env),
        "grouped": step.grouped,
        "inputs": [file.path for file in step.inputs],
        "outputs": [file.path for file in step.outputs],
        "source": step.source,
    }

def _torch_compile_commands_impl(ctx):
    steps = steps_info([], ctx.attr.targets).steps.to_list()
    description = ctx.actions.declare_file(ctx.label.name + ".steps.json")
    ctx.actions.write(description, json.encode([describe_step(step) for step in steps]))

    # Bazel must make the generated headers and other inputs, but need not compile anything.
    compiled = {file: None for step in steps if step.mnemonic != "Hipify" for file in step.outputs}
    inputs = depset(transitive = [step.all_inputs for step in steps]).to_list()
    generated = ctx.runfiles([file for file in inputs if not file.is_source and file not in compiled])
    launcher = ctx.actions.declare_file(ctx.label.name)
    context = python_context(ctx, [], launcher, program = [ctx.file._tool, description])
    return [DefaultInfo(executable = launcher, runfiles = context.runfiles.merge(generated))]

torch_compile_commands = rule(
    implementation = _torch_compile_commands_impl,
    doc = """`bazel run` it to write compile_commands.json into the workspace.

`-- --ninja FOLDER` writes FOLDER/build.ninja instead, which builds the same modules without Bazel.""",
    attrs = CONTEXT_ATTRIBUTES | {
        "targets": attr.label_list(providers = [BuildStepsInfo], doc = "Extensions, libraries and op sets."),
        "_tool": attr.label(default = "//rules/private/cc:export_commands.py", allow_single_file = True),
    },
    executable = True,
)
