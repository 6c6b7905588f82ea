"""The [project] table of pyproject.toml, which Starlark cannot read, and the back end passes in a flag."""

_StatedInfo = provider("The flag's value.", fields = {"fields": "dict: as project_table.py of the back end has them."})

def _project_flag_impl(ctx):
    return [_StatedInfo(fields = json.decode("".join(ctx.build_setting_value) or "{}"))]

project_flag = rule(
    implementation = _project_flag_impl,
    doc = "JSON, in pieces, because a README may be longer than one argument can be.",
    build_setting = config.string_list(flag = True, repeatable = True),
)

STATED_ATTRIBUTES = {"_project": attr.label(default = "//rules/private/shipping:project")}

def escaped(distribution):
    """Returns a distribution's name as a wheel's file spells it."""
    return "_".join([part for part in distribution.lower().replace("-", "_").replace(".", "_").split("_") if part])

def stated_project(ctx):
    """Lets pyproject.toml take the place of a torch_wheel's attributes, unless it is about another distribution.

    Args:
      ctx: the rule's context. It needs STATED_ATTRIBUTES.

    Returns:
      A struct of the `distribution`, `extras`, `requires` and `version`, and the `rest` of the table as JSON.
    """
    own = {name: getattr(ctx.attr, name) for name in ("distribution", "extras", "requires", "version")}
    stated = ctx.attr._project[_StatedInfo].fields
    is_ours = stated and escaped(own["distribution"]) in ("", escaped(stated["distribution"]))
    fields = own | {"rest": "{}"} | (stated if is_ours else {})
    for name in ("distribution", "version"):
        if not fields[name]:
            fail("The wheel has no `{}`. Set it. Only pip and uv can do without, by reading [project] in pyproject.toml.".format(name))
    return struct(**fields)
