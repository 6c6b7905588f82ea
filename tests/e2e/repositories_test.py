"""pytorch_repositories and the rules, from a workspace of the user's own with tiny local wheels."""

import hashlib
import shutil
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest
import torch

LOADS = 'load("@rules_pytorch//rules:defs.bzl", "embedded_interpreter", "torch_py_binary")\n'
PROGRAM = 'torch_py_binary(name = "main", srcs = ["main.py"], deps = ["@pytorch//pkg:my_extra"])'


def write_wheel(folder, name, version, files, tag="py3-none-any", requires=()):
    """Returns the wheel's line for a lock."""
    info = f"{name}-{version}.dist-info"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"]
    files = files | {
        f"{info}/METADATA": "".join(metadata + [f"Requires-Dist: {each}\n" for each in requires]),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    path = folder / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in files.items():
            wheel.writestr(member, text)
    return f"{name}=={version} --hash=sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"


class Workspace:
    def __init__(self, folder, bazel):
        self.folder, self.bazel = folder, bazel
        wheels = folder / "wheels"
        wheels.mkdir()
        extra = {
            "extra/__init__.py": "import helper",
            "extra/BUILD": "data",
            "extra/a b:c.txt": "x",
        }
        self.pins = {
            "torch": write_wheel(wheels, "torch", "2.13.0", {"torch/__init__.py": ""}),
            "extra": write_wheel(wheels, "my_extra", "1.0", extra, requires=["Helper"]),
            "helper": write_wheel(wheels, "helper", "1.0", {"helper.py": ""}),
        }
        self.foreign_pin = write_wheel(wheels, "helper", "2.0", {}, "cp39-cp39-manylinux1_x86_64")

    def run(self, *command, arguments='locks = {"cpu": "//:lock.txt"}', build=PROGRAM, **pins):
        stand_ins = (self.bazel.checkout / "third_party" / "offline").glob("*/WORKSPACE")
        repositories = {"rules_pytorch": self.bazel.checkout} | {
            p.parent.name: p.parent for p in stand_ins
        }
        (self.folder / "WORKSPACE").write_text(
            "".join(
                f'local_repository(name = "{n}", path = "{p}")\n' for n, p in repositories.items()
            )
            + 'load("@rules_pytorch//rules:repositories.bzl", "pytorch_repositories",'
            + ' "rules_pytorch_dependencies")\n'
            + f"rules_pytorch_dependencies()\npytorch_repositories({arguments})\n"
        )
        (self.folder / "BUILD.bazel").write_text(LOADS + build)
        # As an editor on Windows saves it.
        lines = ["# Pins", "--no-index", "--find-links wheels", *(self.pins | pins).values()]
        text = "\n".join(lines).replace(" --hash", " \\\n  --hash").replace("\n", "\r\n")
        (self.folder / "lock.txt").write_bytes(text.encode("utf-8-sig"))
        return self.bazel.run(command[0], *self.bazel.borrow("pytorch_tools"), *command[1:])

    def error(self, *options, **settings):
        result = self.run("build", "--nobuild", *options, "//:main", **settings)
        assert result.returncode != 0
        return result.stderr


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, start_bazel):
    folder = tmp_path_factory.mktemp("workspace")
    (folder / "main.py").write_text(
        textwrap.dedent("""
            import os, pathlib, sys, extra, torch
            print(sorted(os.listdir(extra.__path__[0])), os.path.exists(extra.__cached__))
            print(pathlib.Path(os.__file__).resolve(), sys.argv[1:])
        """)
    )
    return Workspace(folder, start_bazel(folder))


@pytest.fixture(scope="module")
def own_python(tmp_path_factory):
    """A copy of our Python, to stand for one that the user has installed."""
    prefix = tmp_path_factory.mktemp("python") / "my python"
    shutil.copytree(sys.base_prefix, prefix, symlinks=True)
    return prefix / "bin" / Path(sys.executable).name


def test_only_needed_wheels_are_fetched_and_they_arrive_whole(workspace):
    unfetchable = f"absent==1.0 --hash=sha256:{'0' * 64}"
    other_python = f"helper==0.1 ; python_version < '3' --hash=sha256:{'0' * 64}"
    result = workspace.run("run", "//:main", "--", "a b", unused=unfetchable, old=other_python)
    assert result.returncode == 0, result.stderr
    assert "['BUILD', '__init__.py', '__pycache__', 'a b:c.txt'] True" in result.stdout
    assert "['a b']" in result.stdout


def test_a_wrong_hash(workspace):
    message = workspace.error(helper=f"helper==1.0 --hash=sha256:{'0' * 64}")
    assert "The wheel of helper 1.0 for Python 3.11 does not have the hash in the lock" in message


def test_a_wheel_for_another_python(workspace):
    message = workspace.error(helper=workspace.foreign_pin)
    assert "could not fetch a wheel of helper 2.0 for Python 3.11" in message


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        ({"helper": "helper>=1"}, "line 8: helper>=1 is not pinned"),
        ({"helper": "helper==1.0"}, "helper==1.0 has no hash"),
        ({"torch": ""}, "does not pin torch"),
        ({"torch": "torch==2.4.0 --hash=sha256:00"}, "needs 2.11 or later"),
    ],
)
def test_a_bad_lock(workspace, pins, message):
    assert message in workspace.error(**pins)


def test_an_accelerator_without_a_lock(workspace):
    message = workspace.error("--@rules_pytorch//rules/config:accelerator=rocm")
    assert (
        'for the accelerator "rocm" (only for: cpu). Give pytorch_repositories `locks`' in message
    )


def test_an_unknown_suffix(workspace):
    message = workspace.error(build='embedded_interpreter(name = "main", suffix = "tpu")')
    assert 'Unknown suffix "tpu". Choose one of:' in message
    assert "cuda" in message.partition("Choose one of:")[2]


def test_a_second_torch(workspace):
    second = workspace.folder / "site-packages" / "torch"
    second.mkdir(parents=True)
    (second / "__init__.py").touch()
    build = 'py_library(name = "theirs", srcs = ["site-packages/torch/__init__.py"])\n'
    message = workspace.error(build=build + PROGRAM.replace("@pytorch//pkg:my_extra", ":theirs"))
    assert "depends on a second torch" in message


def test_the_default_locks_with_another_python(workspace):
    message = workspace.error(arguments='python_version = "3.12"')
    assert "The default locks hold wheels for Python 3.11, and this is Python 3.12" in message


def test_an_interpreter_of_the_users_own(workspace, own_python):
    arguments = f'interpreter = "{own_python}", locks = {{"cpu": "//:lock.txt"}}'
    result = workspace.run("run", "//:main", arguments=arguments)
    assert result.returncode == 0, result.stderr
    assert str(own_python.parents[1]) in result.stdout


def test_a_whole_environment(workspace, own_python):
    option = f"--repo_env=PYTORCH_PYTHON={own_python}"
    site = own_python.parents[1] / "lib" / own_python.name / "site-packages"
    site.mkdir(exist_ok=True)
    assert "has no torch" in workspace.error(option)
    for wheel in (workspace.folder / "wheels").glob("*any.whl"):
        shutil.unpack_archive(wheel, site, "zip")
    (site / "torch" / "version.py").write_text("__version__ = '2.13.0'")
    shutil.copytree(Path(torch.__path__[0], "include/pybind11"), site / "torch/include/pybind11")
    result = workspace.run("run", option, "//:main", helper="")
    assert result.returncode == 0, result.stderr
    assert str(own_python.parents[1]) in result.stdout


def test_a_python_without_a_shared_libpython(workspace, own_python, tmp_path):
    prefix = tmp_path / "static"
    shutil.copytree(own_python.parents[1], prefix, True, shutil.ignore_patterns("libpython*"))
    message = workspace.error(f"--repo_env=PYTORCH_PYTHON={prefix}/bin/{own_python.name}")
    assert "has no shared libpython" in message
    assert "--enable-shared" in message
