"""Reads the documentation of .bzl and BUILD files. Python's parser reads Starlark too."""

import ast
import inspect
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from entries import Entry, Member, split_docstring


class Source:
    def __init__(self, root: Path, path: Path) -> None:
        self.root, self.path = root, path
        self.text = path.read_text()
        self.tree = ast.parse(self.text, path)
        self.definitions: dict[str, ast.AST] = {}
        self.loads: dict[str, tuple[str, str]] = {}
        for statement in self.tree.body:
            match statement:
                case ast.FunctionDef(name):
                    self.definitions[name] = statement
                case ast.Assign([ast.Name(name)], value):
                    self.definitions[name] = value
                case ast.Expr(ast.Call(ast.Name("load"), arguments, renamed)):
                    label, *names = map(ast.literal_eval, arguments)
                    self.loads |= {name: (label, name) for name in names}
                    self.loads |= {str(k.arg): (label, ast.literal_eval(k.value)) for k in renamed}

    def resolve(self, node: ast.AST) -> tuple["Source", ast.AST]:
        """Follows a name to its value, as far as this repository has it."""
        if not isinstance(node, ast.Name):
            return self, node
        if node.id in self.definitions:
            return self.resolve(self.definitions[node.id])
        label, name = self.loads.get(node.id, ("@", ""))
        if label.startswith("@"):
            return self, node
        package, _, file = label.partition(":")
        folder = self.root / package.removeprefix("//") if package else self.path.parent
        return Source(self.root, folder / file).resolve(ast.Name(name))

    def items(self, node: ast.AST | None) -> Iterator[tuple[str, "Source", ast.AST]]:
        """Those that a dictionary spells out. Computed ones are private attributes."""
        source, value = self.resolve(node) if node else (self, None)
        match value:
            case ast.BinOp(left, ast.BitOr(), right):
                yield from source.items(left)
                yield from source.items(right)
            case ast.Dict(keys, values):
                for key, each in zip(keys, values, strict=True):
                    if isinstance(key, ast.Constant):
                        yield str(key.value), *source.resolve(each)

    def spelling(self, node: ast.AST) -> str:
        return ast.get_source_segment(self.text, node) or ""


def _keywords(call: ast.AST) -> dict[str | None, ast.expr]:
    return {each.arg: each.value for each in call.keywords} if isinstance(call, ast.Call) else {}


def _callee(call: ast.AST) -> str:
    return ast.unparse(call.func) if isinstance(call, ast.Call) else ""


def _text(node: ast.AST | None) -> str:
    return inspect.cleandoc(str(node.value)) if isinstance(node, ast.Constant) else ""


def _attributes(source: Source, rule: ast.AST) -> list[Member]:
    members = []
    for name, owner, attribute in source.items(_keywords(rule).get("attrs")):
        options = _keywords(attribute)
        form = _callee(attribute).removeprefix("attr.").replace("_", " ")
        if "mandatory" in options and ast.literal_eval(options["mandatory"]):
            form += ", required"
        elif "default" in options:
            form += f", `{owner.spelling(options['default'])}`"
        members.append(Member(name, _text(options.get("doc")), form))
    public = [each for each in members if not each.name.startswith("_")]
    return sorted(public, key=lambda each: ("required" not in each.form, each.name))


def _keys_from_helpers(source: Source, call: ast.Call) -> Iterator[str]:
    """The attributes that a call sets through `**helper(...)`, by the dictionaries in `helper`."""
    spread = (each.value for each in call.keywords if each.arg is None)
    helpers = (
        node.func for each in spread for node in ast.walk(each) if isinstance(node, ast.Call)
    )
    for helper in helpers:
        for node in ast.walk(source.resolve(helper)[1]):
            if isinstance(node, ast.Dict):
                yield from map(_text, node.keys)


def _passed_on(source: Source, macro: ast.FunctionDef) -> list[Member]:
    """The attributes of the rule `_NAME` that the macro leaves to its `**kwargs`."""
    for call in ast.walk(macro):
        if isinstance(call, ast.Call) and _callee(call) == f"_{macro.name}":
            attributes = _attributes(*source.resolve(call.func))
            taken = {*_keywords(call), *_keys_from_helpers(source, call)}
            return [each for each in attributes if each.name not in taken]
    return []


def _macro(name: str, source: Source, macro: ast.FunctionDef) -> Entry:
    doc, docs = split_docstring(ast.get_docstring(macro))
    forms = [f"`{source.spelling(node)}`".replace("`None`", "") for node in macro.args.defaults]
    forms[:0] = ["required"] * (len(macro.args.args) - len(forms))
    members = [
        Member(argument.arg, docs.get(argument.arg, ""), form)
        for argument, form in zip(macro.args.args, forms, strict=True)
    ]
    if macro.args.kwarg:
        members += [*_passed_on(source, macro), Member("**kwargs", docs.get("**kwargs", ""))]
    return Entry(name, "macro", doc, members)


def _entries(name: str, source: Source, node: ast.AST) -> Iterator[Entry]:
    # A macro with no docstring only hands its arguments to the rule of its name.
    set_by_macro: list[str | None] = []
    if isinstance(node, ast.FunctionDef) and not ast.get_docstring(node):
        set_by_macro = [key for call in ast.walk(node) for key in _keywords(call)]
        node = source.definitions.get(f"_{node.name}", node)
    if isinstance(node, ast.FunctionDef):
        yield _macro(name, source, node)
        return
    options, kind = _keywords(node), _callee(node).replace("_", " ")
    doc = _text(options.get("doc") or next(iter(getattr(node, "args", [])), None))
    fields = [Member(key, _text(value)) for key, _, value in source.items(options.get("fields"))]
    attributes = [each for each in _attributes(source, node) if each.name not in set_by_macro]
    yield Entry(name, kind, doc, fields or attributes)
    for tag, owner, tag_class in source.items(options.get("tag_classes")):
        yield from _entries(f"{name}.{tag}", owner, tag_class)


def exports(root: Path, path: Path) -> Iterator[Entry]:
    source = Source(root, path)
    for name in sorted(name for name in source.definitions if not name.startswith("_")):
        yield from _entries(name, *source.resolve(ast.Name(name)))


def _name_pattern(name: ast.expr) -> str:
    """`"is_" + accelerator` gives is_ACCELERATOR."""
    if isinstance(name, ast.BinOp):
        return _name_pattern(name.left) + _name_pattern(name.right)
    if isinstance(name, ast.Call) and isinstance(name.func, ast.Attribute):  # "a_{}".format(b)
        return _text(name.func.value).format(*map(_name_pattern, name.args))
    return _text(name) or ast.unparse(name).upper()


def targets(root: Path, path: Path) -> Iterator[Member]:
    """Those of a public package with no visibility of their own, each with the comment above."""
    source = Source(root, path)
    lines = source.text.splitlines()
    for statement in source.tree.body:
        above = takewhile(lambda line: line.startswith("#"), lines[: statement.lineno - 1][::-1])
        doc = " ".join(line.removeprefix("# ") for line in reversed(list(above)))
        for options in map(_keywords, ast.walk(statement)):
            if "name" in options and "visibility" not in options:
                default = options.get("build_setting_default")
                form = f"flag, `{_text(source.resolve(default)[1])}`" if default else ""
                yield Member(_name_pattern(options["name"]), doc, form.replace(", ``", ""))


def summary(root: Path, path: Path) -> str:
    return ast.get_docstring(Source(root, path).tree) or ""
