"""Which of the runtime's packages and modules may import which."""

import ast
import graphlib
from pathlib import Path

import pytest

PACKAGES = {"guest": "_torch_deploy_guest", "python": "torch_deploy", "wire": "_torch_deploy_wire"}
FILES = {
    ".".join(path.with_suffix("").parts[2:]).removesuffix(".__init__"): path
    for folder, package in PACKAGES.items()
    for path in Path("interpreter", folder, package).rglob("*.py")
}


def imports_of(module):
    """Also those inside functions, and those for the type checker."""
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else node.module for name in names)


GRAPH = {module: set(imports_of(module)) & FILES.keys() for module in FILES}


def test_no_modules_import_each_other_in_a_circle():
    order = list(graphlib.TopologicalSorter(GRAPH).static_order())
    assert order.index("_torch_deploy_wire.pickling") < order.index("torch_deploy._pool")


@pytest.mark.parametrize("package", PACKAGES.values())
def test_each_package_imports_only_itself_and_the_wire(package):
    modules = [module for module in GRAPH if module.partition(".")[0] == package]
    imported = {name.partition(".")[0] for module in modules for name in GRAPH[module]}
    assert imported == {package, "_torch_deploy_wire"}
