"""Module names, and where a module's file must lie for Python to find it."""

def folder_in_repository(ctx, attribute, relative):
    """Resolves a folder that is relative to the package.

    Args:
      ctx: the rule's context.
      attribute: where the user wrote it, for the error.
      relative: the folder.

    Returns:
      Its path from the root of the repository, which is "".
    """
    parts = []
    for part in (ctx.label.package + "/" + relative).split("/"):
        if relative.startswith("/") or (part == ".." and not parts):
            fail("{}: {} leads out of the repository. Give a folder relative to the package.".format(attribute, repr(relative)))
        if part == "..":
            parts.pop()
        elif part not in ("", "."):
            parts.append(part)
    return "/".join(parts)

def _is_identifier(text):
    return text.replace("_", "a").isalnum() and not text[0].isdigit()

def module_parts(ctx, variant):
    """Names one variant's module.

    Args:
      ctx: the context of a torch_extension.
      variant: what takes the place of {variant}.

    Returns:
      The parts of its absolute name.
    """
    if ctx.attr.module:
        parts = ctx.attr.module.replace("{variant}", variant).split(".")
    else:
        parts = (ctx.label.package + "/" + ctx.label.name).lstrip("/").split("/")
    if not all([_is_identifier(part) for part in (parts if ctx.attr.module else parts[-1:])]):
        fail(("{} cannot be a module's name. Set `module` to identifiers with dots between them, " +
              "such as \"my_package._ops\" or \"my_package._ops_{{variant}}\".").format(repr(".".join(parts))))
    return parts

def import_roots(ctx, parts):
    """Finds the folders from which a module's name counts.

    A Python package cannot be split across folders, so the file has to join its sources.

    Args:
      ctx: the context of a torch_extension.
      parts: from module_parts.

    Returns:
      One or two folders, from the root of the repository.
    """
    package = ctx.label.package.split("/")
    if ctx.attr.import_root:
        return [folder_in_repository(ctx, "import_root", ctx.attr.import_root)]
    if len(parts) > 1 and parts[0] in package:
        starts = [index for index, name in enumerate(package) if name == parts[0]]
        whole = [index for index in starts if package[index:] == parts[:len(package) - index]]
        return ["/".join(package[:whole[0] if whole else starts[-1]])]

    # The top-level package may be beside this BUILD file, or at the root.
    return [ctx.label.package] + ([""] if ctx.label.package and len(parts) > 1 else [])
