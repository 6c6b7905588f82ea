"""Reads the documentation of the names in a Python module's `__all__`, and imports nothing."""

import ast
from collections.abc import Iterator
from pathlib import Path

from entries import Entry, Member, split_docstring


def _arguments(function: ast.FunctionDef) -> dict[str, ast.expr | None]:
    """Each with its default."""
    args = function.args
    positional = [each.arg for each in args.posonlyargs + args.args]
    defaults = [None] * (len(positional) - len(args.defaults)) + args.defaults
    found = dict(zip(positional, defaults, strict=True))
    found |= dict(zip((each.arg for each in args.kwonlyargs), args.kw_defaults, strict=True))
    found.pop("self", None)
    return found


def _form(default: ast.expr | None) -> str:
    # A name stands for a default that only the description can give.
    if isinstance(default, ast.Name):
        return ""
    return f"`{ast.unparse(default)}`" if default else "required"


def _function(name: str, function: ast.FunctionDef, docstring: str | None) -> Entry:
    """With a table of its arguments if its docstring has `Args:`, and else with its signature."""
    doc, docs = split_docstring(docstring)
    if docs:
        arguments = _arguments(function).items()
        members = [Member(key, docs.get(key, ""), _form(default)) for key, default in arguments]
        return Entry(name, "", doc, members)
    if not any(ast.unparse(each) == "property" for each in function.decorator_list):
        for each in ast.walk(function.args):
            if isinstance(each, ast.arg):
                each.annotation = None
        name += f"({ast.unparse(function.args).removeprefix('self').lstrip(',/ ')})"
    return Entry(name, "", doc, [])


def _class(node: ast.ClassDef, lines: list[str]) -> Iterator[Entry]:
    doc, docs = split_docstring(ast.get_docstring(node))
    members, with_tables = [], []
    for each in node.body:
        match each:
            case ast.AnnAssign(ast.Name(name), annotation, default) if not name.startswith("_"):
                comment = lines[each.lineno - 1].partition("  # ")[2]
                form = f"`{ast.unparse(annotation)}`"
                form += f", {_form(default)}" if isinstance(default, ast.Constant) else ""
                members.append(Member(name, docs.get(name, comment), form))
            case ast.FunctionDef("__init__") if docs:
                members += _function(node.name, each, ast.get_docstring(node)).members
            case ast.FunctionDef(name) if not name.startswith("_") or name == "__call__":
                method = _function(f"{node.name}.{name}", each, ast.get_docstring(each))
                if method.members:
                    with_tables.append(method)
                else:
                    members.append(Member(method.name.removeprefix(node.name), method.doc))
    bases = ", ".join(f"`{ast.unparse(base)}`" for base in node.bases)
    yield Entry(node.name, f"class, derived from {bases}" if bases else "class", doc, members)
    yield from with_tables


def exports(path: Path, import_roots: list[Path]) -> Iterator[Entry]:
    tree = ast.parse(path.read_text())
    homes = {
        alias.name: root / f"{node.module.replace('.', '/')}.py"
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module
        for alias in node.names
        for root in import_roots
        if (root / node.module.partition(".")[0]).is_dir()
    }
    (names,) = (
        ast.literal_eval(node.value)
        for node in tree.body
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__"
    )
    for name in names:
        text = homes.get(name, path).read_text()
        (node,) = (each for each in ast.parse(text).body if getattr(each, "name", "") == name)
        if isinstance(node, ast.ClassDef):
            yield from _class(node, text.splitlines())
        else:
            assert isinstance(node, ast.FunctionDef)
            yield _function(name, node, ast.get_docstring(node))
