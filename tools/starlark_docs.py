"""Reads the documentation of what a .bzl file exports. Python's parser reads Starlark too."""

import ast
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Undocumented(Exception):
    pass


class Parameter(NamedTuple):
    name: str
    # As source text. Empty if the parameter is required.
    default: str
    doc: str
    # Of an attribute.
    kind: str = ""


class Entry(NamedTuple):
    name: str
    # macro, or what made it: rule, provider and so on.
    kind: str
    doc: str
    parameters: list[Parameter]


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


def _attributes(source: Source, rule: ast.AST) -> list[Parameter]:
    parameters = []
    for name, owner, attribute in source.items(_keywords(rule).get("attrs")):
        options = _keywords(attribute)
        default = owner.spelling(options["default"]) if "default" in options else "None"
        if "mandatory" in options and ast.literal_eval(options["mandatory"]):
            default = ""
        kind = _callee(attribute).removeprefix("attr.").replace("_", " ")
        parameters.append(Parameter(name, default, _text(options.get("doc")), kind))
    public = [each for each in parameters if not each.name.startswith("_")]
    return sorted(public, key=lambda each: (bool(each.default), each.name))


def _macro(name: str, source: Source, macro: ast.FunctionDef) -> Entry:
    doc, _, section = (ast.get_docstring(macro) or "").partition("\n\nArgs:\n")
    docs = dict(re.findall(r"^  (\S+): (.*(?:\n    .*)*)", section, re.MULTILINE))
    defaults = [source.spelling(node) for node in macro.args.defaults]
    defaults[:0] = [""] * (len(macro.args.args) - len(defaults))
    parameters = [
        Parameter(argument.arg, default, docs.get(argument.arg, ""))
        for argument, default in zip(macro.args.args, defaults, strict=True)
    ]
    if macro.args.kwarg:
        parameters.append(Parameter("**kwargs", "None", docs.get("**kwargs", "")))
    return Entry(name, "macro", doc, parameters)


def _entries(name: str, source: Source, node: ast.AST) -> Iterator[Entry]:
    # A macro with no docstring only hands its arguments to the rule of its name.
    if isinstance(node, ast.FunctionDef) and not ast.get_docstring(node):
        node = source.definitions.get(f"_{node.name}", node)
    if isinstance(node, ast.FunctionDef):
        yield _macro(name, source, node)
        return
    options, kind = _keywords(node), _callee(node).replace("_", " ")
    doc = _text(options.get("doc") or next(iter(getattr(node, "args", [])), None))
    fields = [Parameter(key, "None", _text(v)) for key, _, v in source.items(options.get("fields"))]
    yield Entry(name, kind, doc, fields or _attributes(source, node))
    for tag, owner, tag_class in source.items(options.get("tag_classes")):
        yield from _entries(f"{name}.{tag}", owner, tag_class)


def exports(root: Path, path: Path) -> Iterator[Entry]:
    source = Source(root, path)
    for name in sorted(name for name in source.definitions if not name.startswith("_")):
        for entry in _entries(name, *source.resolve(ast.Name(name))):
            missing = [entry.name] * (not entry.doc)
            missing += [f"{entry.name}'s {each.name}" for each in entry.parameters if not each.doc]
            if missing:
                raise Undocumented(f"No docstring or `doc` describes {', '.join(missing)}.")
            yield entry
