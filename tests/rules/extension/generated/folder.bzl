"""A folder of sources from one action."""

def _generated_folder_impl(ctx):
    folder = ctx.actions.declare_directory(ctx.label.name)
    ctx.actions.run_shell(
        command = 'cd "$1" && shift && while [ $# -gt 0 ]; do mkdir -p "$(dirname "$1")" && echo "$2" > "$1" && shift 2; done',
        arguments = [folder.path] + [word for pair in ctx.attr.texts.items() for word in pair],
        outputs = [folder],
    )
    return [DefaultInfo(files = depset([folder]))]

generated_folder = rule(implementation = _generated_folder_impl, attrs = {"texts": attr.string_dict()})
