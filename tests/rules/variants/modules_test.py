"""`frozen` and `builtins`."""

import os
from pathlib import Path

import pytest
from probing import failure, printed

PROGRAM = "modules_program"


def test_a_frozen_library_imports_with_no_file_on_disk():
    source = """
import os, greeting, greeting.shouting
print(greeting.shouting.shout("you"), os.path.exists(greeting.__file__))
"""
    assert printed(PROGRAM, source) == ["HELLO, YOU! False"]
    assert not Path("tests/rules/variants/modules/greeting").exists()


def test_a_frozen_library_has_the_names_that_it_has_in_py_deps():
    source = """
import tests.rules.variants.modules.punctuation as long, punctuation as short
print(long.__file__ == short.__file__)
"""
    assert printed(PROGRAM, source) == ["True"]


def test_resources():
    source = """
import importlib.resources as resources, pkgutil
texts = resources.files("greeting") / "texts"
print([text.name for text in texts.iterdir()], pkgutil.get_data("greeting", "texts/hello.txt"))
with resources.as_file(texts / "hello.txt") as path:
    print(path.read_text(), end="")
print([module.name for module in pkgutil.iter_modules(__import__("greeting").__path__)])
"""
    assert printed(PROGRAM, source) == ["['hello.txt'] b'Hello\\n'", "Hello", "['shouting']"]


def test_resources_of_a_namespace_package_come_from_the_payload_and_the_disk():
    source = """
import importlib.resources as resources
folder = resources.files("tests.rules.variants.modules")
print((folder / "greeting/texts/hello.txt").read_text(), end="")
print(sorted(file.name for file in (folder / "spread").iterdir() if file.name.endswith(".py")))
"""
    assert printed(PROGRAM, source) == ["Hello", "['__init__.py', 'frozen_part.py']"]


def test_a_traceback_shows_the_file_the_line_and_the_source():
    error = failure(PROGRAM, "import greeting; greeting.greet('')")
    assert 'tests/rules/variants/modules/greeting/__init__.py", line 8, in greet' in error
    assert 'raise ValueError("nobody to greet")' in error


def test_inspect_finds_the_source():
    source = "import greeting, inspect; print(inspect.getsource(greeting.greet))"
    assert printed(PROGRAM, source)[0] == "def greet(name):"


def test_a_package_on_disk_can_have_frozen_modules():
    source = """
import os, spread.frozen_part
print(os.path.exists(spread.__file__), os.path.exists(spread.frozen_part.__file__))
"""
    assert printed(PROGRAM, source) == ["True False"]


def test_a_wheel_is_frozen_only_where_it_is_named():
    source = """
import os, iniconfig, packaging
print(os.path.exists(iniconfig.__file__), os.path.exists(packaging.__file__))
"""
    assert printed(PROGRAM, source) == ["False True"]


def test_a_builtin_has_its_own_state_in_each_interpreter():
    source = "import counter; print([counter.step() for _ in range({})])"
    assert printed(PROGRAM, source.format(3), source.format(1)) == ["[1, 2, 3]", "[1]"]


def test_a_builtin_and_its_shared_library_need_no_file():
    source = (
        "import counter, sys; print('counter' in sys.builtin_module_names, counter.__spec__.origin)"
    )
    assert printed(PROGRAM, source) == ["True built-in"]
    assert not [name for _, _, names in os.walk(".") for name in names if "libsteps" in name]


@pytest.mark.parametrize("modules", ["grad_mode, torch", "torch, grad_mode"])
def test_a_builtin_that_links_libtorch_uses_its_interpreters_own(modules):
    source = f"import {modules}; torch.set_grad_enabled({{}}); print(grad_mode.is_enabled())"
    assert printed(PROGRAM, source.format(False), source.format(True)) == ["False", "True"]


def test_a_torch_extension_has_its_own_state_in_each_interpreter():
    source = """
import os, spread.tally as tally, torch
results = [torch.ops.tally.add(torch.zeros({})).max().item() for _ in range(2)]
print(results, tally.total(), tally.next_step(), os.path.exists(tally.__file__))
"""
    lines = printed(PROGRAM, source.format(3), source.format(1))
    assert lines == ["[3.0, 6.0] 6 1 False", "[1.0, 2.0] 2 1 False"]
    assert not [name for _, _, names in os.walk(".") for name in names if name.startswith("tally")]
