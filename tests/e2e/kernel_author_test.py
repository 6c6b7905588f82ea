"""A kernel author's day, in a workspace of their own. No source includes torch, to save time."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from tests.e2e import rulesets
from tests.e2e.probe_project import write_project
from tests.e2e.second_bazel import CHECKOUT, ODD_NAME, OFFLINE, SITE, users_environment

SOURCES = CHECKOUT / "tests/e2e/kernel_author"


@pytest.fixture(scope="module")
def bazel(tmp_path_factory, start_bazel):
    folder = tmp_path_factory.mktemp("author")
    project = write_project(folder / ODD_NAME, "")
    shutil.copytree(SOURCES, project, dirs_exist_ok=True)
    (project / "project.BUILD").rename(project / "BUILD.bazel")
    bazel = start_bazel(project, rulesets.for_workspace(folder) + OFFLINE[1:])
    lent = ["pytorch_python", "pytorch_stubgen", "pytorch_tools", *bazel.wheel_repositories()]
    # The sandbox would hide a checkout in /tmp.
    bazel.options += [*bazel.borrow(*lent), f"--sandbox_add_mount_pair={CHECKOUT}"]
    bazel.options += ["--copt=-g1", "--copt=-O0"]
    return bazel


@pytest.fixture
def edit(bazel):
    """Replaces text in a source, until the test ends."""
    originals = {}

    def replace(name, old, new):
        path = bazel.workspace / name
        assert old in originals.setdefault(path, path.read_text())
        path.write_text(path.read_text().replace(old, new))

    yield replace
    for path, text in originals.items():
        path.write_text(text)


class Environment:
    """It sees this test's torch, in place of a download, but not beside what it installs."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.python = folder / "bin/python"
        (self.site,) = folder.glob("lib/*/site-packages")
        (self.site / "lent.pth").write_text(f"{SITE}\n")

    def run(self, *arguments, cwd="/"):
        command = [self.python, "-B", *arguments]
        result = subprocess.run(command, cwd=cwd, env=users_environment(), capture_output=True)
        return (result.stdout + result.stderr).decode().strip()

    def value(self, expression):
        return self.run("-c", f"import my_ops; print({expression})")


@pytest.fixture(scope="module")
def editable(bazel, tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("editable"))
    bazel.succeed("run", ":wheel.develop", "--", environment.python, "--no-index")
    return environment


def compiled(bazel, target):
    """Builds it, and returns the sources that this compiled."""
    printed = bazel.succeed("build", "--subcommands", target)
    return re.findall(r"SUBCOMMAND: .* \[action 'Compiling (.*?)(?: for //\S*)?',", printed)


def test_an_edit_to_python_shows_at_once_and_one_to_cpp_after_a_build(bazel, editable, edit):
    assert editable.value("my_ops.NAME, my_ops.sums.total") == "first 1111"
    edit("my_ops/__init__.py", "first", "second")
    edit("sums/tens.cc", "10", "20")
    (bazel.workspace / "my_ops/added.py").write_text("VALUE = 3\n")
    added = "__import__('my_ops.added').added.VALUE"
    assert editable.value(f"my_ops.NAME, my_ops.sums.total, {added}") == "second 1111 3"
    assert compiled(bazel, ":sums") == ["sums/ones.cc and 2 more"]
    assert editable.value("my_ops.sums.total") == "1121"


def test_an_editable_install_works_where_the_sources_come_first_on_the_path(bazel, editable):
    bazel.succeed("build", ":wheel")
    code = "import my_ops; print(my_ops.sums.total)"
    assert editable.run("-c", code, cwd=bazel.workspace) == "1111"


def test_an_editable_install_leaves_another_package_of_its_name_alone(bazel, editable, tmp_path):
    (tmp_path / "my_ops").mkdir()
    (tmp_path / "my_ops/__init__.py").symlink_to(bazel.workspace / "my_ops/__init__.py")
    code = "from importlib.util import find_spec as f"
    code += "; print(*f('my_ops').submodule_search_locations)"
    assert editable.run("-c", code, cwd=tmp_path) == str(tmp_path / "my_ops")


def test_an_editable_install_has_its_metadata_and_can_be_repeated_and_removed(
    bazel, editable, tmp_path
):
    environment = Environment(tmp_path)
    before = set(environment.site.iterdir())
    for _ in range(2):
        bazel.succeed("run", ":wheel.develop", "--", environment.python, "--no-index")
    assert subprocess.check_output([tmp_path / "bin/total"], env=users_environment()) == b"1111\n"
    pip = bazel.fetched / f"{bazel.own_prefix}pytorch_tools/site/pip"
    (listed,) = json.loads(
        environment.run(pip, "list", "--editable", "--format=json", "--no-index")
    )
    assert Path(listed["editable_project_location"]) == bazel.workspace
    environment.run(pip, "uninstall", "--yes", "my-ops")
    assert set(environment.site.iterdir()) - {environment.site / "__pycache__"} == before


def test_an_editable_module_that_bazel_has_lost_says_how_to_get_it_back(bazel, editable):
    (module,) = bazel.workspace.glob("bazel-bin/my_ops/sums.*.so")
    module.unlink()
    assert "Run `bazel build //:wheel`" in editable.value("1")
    bazel.succeed("build", "//:wheel")
    assert editable.value("my_ops.sums.total") == "1111"


def test_a_clash_names_the_source_to_leave_out_and_then_builds(bazel, edit):
    edit("sums/tens.cc", "int tens()", "static int unit = 2;\nint tens()")
    message = bazel.fail("build", ":sums")
    assert "sums/tens.cc:2:12: error: redefinition" in message
    assert "`unity` compiles sums/tens.cc as one file with 2 more" in message
    assert "`unity_exclude`" in message
    edit("BUILD.bazel", "unity = 8,", 'unity = 8, unity_exclude = ["sums/tens.cc"],')
    bazel.succeed("build", ":sums")


def test_editors_and_file_names_go_by_the_real_sources(bazel, editable):
    bazel.succeed("run", ":compile_commands")
    entries = json.loads((bazel.workspace / "compile_commands.json").read_text())
    names = [os.path.relpath(each["file"], bazel.workspace) for each in entries]
    assert names == ["sums/ones.cc", "sums/tens.cc", "sums/module.cc"]
    assert all(name in each["arguments"] for name, each in zip(names, entries, strict=True))
    assert editable.value("my_ops.sums.file") == "sums/module.cc"


@pytest.fixture(scope="module")
def bindings(bazel):
    bazel.succeed("build", ":bindings_wheel")
    return zipfile.ZipFile(next(bazel.workspace.glob("bazel-bin/bindings_wheel.dist/*")))


def test_nanobind_pybind11_and_numpys_headers_give_modules_that_work(bindings, tmp_path):
    bindings.extractall(tmp_path)
    code = "import numpy, torch; from bound import by_nanobind as n, by_pybind11 as p"
    code += "; print(n.scale(2, 1.5), p.scale(2, 1.5), p.dimensions(numpy.zeros((2, 3, 4))))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"3.0 3.0 3\n"


@pytest.mark.parametrize("module", ["by_nanobind", "by_pybind11"])
def test_a_stub_lies_beside_its_module_and_has_its_signatures(bindings, module):
    tree = ast.parse(bindings.read(f"bound/{module}.pyi"))
    (scale,) = (each for each in tree.body if getattr(each, "name", "") == "scale")
    assert [each.arg for each in scale.args.args] == ["count", "factor"]
    assert ast.unparse(scale.returns) == "float"
    assert ast.get_docstring(scale) == "Multiplies."


def test_a_wheel_with_numpys_headers_must_require_numpy(bazel, edit):
    edit("BUILD.bazel", 'requires = ["numpy"],', "")
    assert 'Add "numpy" to `requires`' in bazel.fail("build", "--nobuild", ":bindings_wheel")


@pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
@pytest.mark.parametrize("mode", ["drop", "keep", "separate"])
def test_gdb_finds_a_line_only_with_debug_symbols(bazel, tmp_path, mode):
    def knows_the_line():
        (module,) = tmp_path.glob("my_ops/sums.*.so")
        command = ["gdb", "-nx", "-batch", "-ex", "info line tens", module]
        return b'sums/tens.cc"' in subprocess.run(command, capture_output=True).stdout

    bazel.succeed("build", f":{mode}")
    shutil.unpack_archive(next(bazel.workspace.glob(f"bazel-bin/{mode}.dist/*")), tmp_path, "zip")
    assert knows_the_line() == (mode == "keep")
    if mode == "separate":
        shutil.copytree(
            bazel.workspace / "bazel-bin/separate.debug",
            tmp_path,
            dirs_exist_ok=True,
            copy_function=shutil.copyfile,
        )
        assert knows_the_line()
        assert list(tmp_path.glob("my_ops.libs/libthousands.so.*.debug"))
