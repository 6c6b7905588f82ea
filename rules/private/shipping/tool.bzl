"""Runs a tool that makes an archive from a description in JSON."""

load("//rules/private/common:python_tool.bzl", "run_python_tool")

def write_archive(ctx, module, description, output, inputs, tools = [], output_groups = {}, **kwargs):
    """Declares the action. The rule needs python_tool_attributes.

    Args:
      ctx: the rule's context.
      module: the tool.
      description: what it reads.
      output: the archive.
      inputs: the Files that the description names.
      tools: depsets of the programs that the tool runs.
      output_groups: more Files that the tool writes, by the name of their group.
      **kwargs: as for ctx.actions.run.

    Returns:
      The rule's providers. The output group `contents` is the description alone.
    """
    contents = ctx.actions.declare_file(ctx.label.name + ".contents.json")
    ctx.actions.write(contents, json.encode(description))
    run_python_tool(
        ctx,
        module,
        [contents.path, output.path],
        inputs = inputs + [contents],
        outputs = [output] + output_groups.values(),
        tools = tools,
        **kwargs
    )
    groups = {name: depset([file]) for name, file in (output_groups | {"contents": contents}).items()}
    return [DefaultInfo(files = depset([output])), OutputGroupInfo(**groups)]
