"""Lists what building a target would make, and makes none of it."""

_ActionsInfo = provider("All actions below a target.", fields = ["actions"])

def _actions_aspect_impl(target, ctx):
    values = [getattr(ctx.rule.attr, name) for name in dir(ctx.rule.attr)]
    below = [each for value in values for each in (value if type(value) == "list" else [value]) if type(each) == "Target"]
    own = [struct(inputs = action.inputs, outputs = action.outputs) for action in target.actions if not target.label.workspace_name]
    return [_ActionsInfo(actions = depset(own, transitive = [each[_ActionsInfo].actions for each in below if _ActionsInfo in each]))]

_actions_aspect = aspect(implementation = _actions_aspect_impl, apply_to_generating_rules = True, attr_aspects = ["*"])

def _needed_files_impl(ctx):
    target = ctx.attr.target
    made_from = {file: action.inputs for action in target[_ActionsInfo].actions.to_list() for file in action.outputs.to_list()}
    needed = depset(transitive = [target.files, target[DefaultInfo].default_runfiles.files])

    # No chain of our actions is longer.
    for _ in range(8):
        needed = depset(transitive = [needed] + [made_from[file] for file in needed.to_list() if file in made_from])
    output = ctx.actions.declare_file(ctx.label.name + ".json")
    ctx.actions.write(output, json.encode([file.path for file in needed.to_list() if not file.short_path.startswith("../")]))
    return [DefaultInfo(files = depset([output]))]

needed_files = rule(implementation = _needed_files_impl, attrs = {"target": attr.label(aspects = [_actions_aspect])})
