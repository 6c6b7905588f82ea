"""pip and uv build a project through the PEP 517 back end. Neither is given an index."""

import importlib.metadata
import os
import re
import shlex
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from tests.e2e import rulesets
from tests.e2e.probe_project import write_project
from tests.e2e.second_bazel import OFFLINE, SITE, Bazel, users_environment

BACKEND = Path(os.environ["BACKEND"]).resolve().parent
BUILD = """
torch_extension(name = "probe", srcs = PROBE)
torch_wheel(name = "wheel", distribution = "my-probe", version = "1.2", deps = [":probe"])
"""
PYPROJECT = """
[build-system]
requires = ["rules-pytorch-backend"]
build-backend = "rules_pytorch_backend"

[tool.rules_pytorch]
wheel = "//:wheel"
"""
# Not the version of the project's locks, so a wheel shows which torch it was built against.
OWN_VERSION = "2.13.0.post7"


@pytest.fixture
def project(tmp_path):
    folder = write_project(tmp_path / "my project", BUILD)
    (folder / "pyproject.toml").write_text(PYPROJECT)
    options = rulesets.for_workspace(tmp_path) + OFFLINE + Bazel(None, None).borrow("pytorch_tools")
    (folder / ".bazelrc").write_text(f"common {shlex.join(options)}\n")
    return folder


def environment(folder, with_torch):
    subprocess.run(["python3.11", "-m", "venv", folder], env=users_environment(), check=True)
    site = folder / "lib/python3.11/site-packages"
    if with_torch:
        (site / "what_torch_needs.pth").write_text(f"{SITE}\n")
        (site / "torch").mkdir()
        for path in (SITE / "torch/__init__.py").resolve().parent.iterdir():
            if path.name not in ("version.py", "__pycache__"):
                (site / "torch" / path.name).symlink_to(path)
        info = site / f"torch-{OWN_VERSION}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: torch\nVersion: {OWN_VERSION}\n")
        version = (SITE / "torch/version.py").read_text()
        (site / "torch/version.py").write_text(f"{version}\n__version__ = {OWN_VERSION!r}\n")
    return folder / "bin"


def run(*command, active):
    path = {"PATH": f"{active}:{os.environ['PATH']}"}
    result = subprocess.run(command, env=users_environment() | path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def metadata(folder):
    with zipfile.ZipFile(folder / "my_probe-1.2-cp311-cp311-linux_x86_64.whl") as wheel:
        return wheel.read("my_probe-1.2.dist-info/METADATA").decode()


def test_pip_installs_it_against_the_torch_of_its_environment(project, tmp_path):
    programs = environment(tmp_path / "own", with_torch=True)
    before = sorted(project.iterdir())
    offline = ["--no-index", "--no-deps", "--find-links", BACKEND]
    run(programs / "pip", "install", *offline, project, active=programs)
    code = "import probe, importlib.metadata as m; print(probe.answer, m.requires('my-probe'))"
    assert run(programs / "python", "-c", code, active=programs) == f"42 ['torch=={OWN_VERSION}']\n"
    assert sorted(project.iterdir()) == before


def test_without_torch_pip_builds_against_the_projects_own(project, tmp_path):
    programs = environment(tmp_path / "empty", with_torch=False)
    bazel = Bazel(None, None)
    lent = bazel.borrow("pytorch_python", *bazel.wheel_repositories())
    options = ["--no-index", "--no-deps", "--find-links", BACKEND, "--wheel-dir", tmp_path]
    options.append(f"--config-settings=bazel-flags={shlex.join(lent)}")
    run(programs / "pip", "wheel", *options, project, active=programs)
    assert "Requires-Dist: torch==2.13.0\n" in metadata(tmp_path)


@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv on PATH")
def test_uv_builds_a_source_archive_and_from_it_a_wheel(project, tmp_path):
    programs = environment(tmp_path / "own", with_torch=True)
    options = ["--offline", "--no-cache", "--no-index", "--find-links", BACKEND]
    run("uv", "build", *options, "--python", programs / "python", project, active=programs)
    assert (project / "dist/my_probe-1.2.tar.gz").exists()
    assert f"Requires-Dist: torch=={OWN_VERSION}\n" in metadata(project / "dist")


def test_a_source_archive_and_its_wheel_have_one_version_whoever_builds(project, tmp_path):
    programs = environment(tmp_path / "own", with_torch=True)
    offline = ["--no-index", "--no-deps", "--find-links", BACKEND]
    run(programs / "pip", "install", *offline, "rules-pytorch-backend", active=programs)
    build = project / "BUILD.bazel"
    build.write_text(build.read_text().replace('"1.2"', '"1.2+{flavour}"'))
    hook = f"import os, rules_pytorch_backend; os.chdir({str(project)!r})"
    hook += f"; rules_pytorch_backend.build_sdist({str(tmp_path)!r})"
    run(programs / "python", "-c", hook, active=programs)
    archive = tmp_path / "my_probe-1.2.tar.gz"
    run(programs / "pip", "wheel", *offline, "--wheel-dir", tmp_path, archive, active=programs)
    assert "Version: 1.2\n" in metadata(tmp_path)

    build.write_text(build.read_text().replace('"my-probe"', '"my-probe-{flavour}"'))
    with pytest.raises(AssertionError, match="would depend on who builds the source archive"):
        run(programs / "python", "-c", hook, active=programs)


PROJECT = """
[project]
name = "My.Probe"
dynamic = ["version"]
description = "Zoë's probe"
readme = "README.md"
dependencies = ["numpy>=2"]
"""


def with_project_table(project):
    (project / "pyproject.toml").write_text(PYPROJECT + PROJECT)
    # Longer than one argument can be.
    (project / "README.md").write_text("# Größe\n" * 20_000)
    build = project / "BUILD.bazel"
    build.write_text(build.read_text().replace('distribution = "my-probe", ', ""))


def test_pip_makes_an_editable_install_with_the_metadata_of_pyproject(
    project, tmp_path, start_bazel
):
    programs = environment(tmp_path / "own", with_torch=True)
    with_project_table(project)
    start_bazel(project, output_base=tmp_path / "base")  # To remove it afterwards.
    with (project / ".bazelrc").open("a") as file:
        print(f"startup --output_base={tmp_path / 'base'}", file=file)
    install = [
        programs / "pip",
        "install",
        "-v",
        "--no-index",
        "--no-deps",
        "--find-links",
        BACKEND,
    ]
    answer = [programs / "python", "-c", "import probe; print(probe.answer)"]
    run(*install, "-e", project, active=programs)
    assert run(*answer, active=programs) == "42\n"
    (info,) = programs.parent.glob("lib/*/site-packages/my_probe-1.2.dist-info")
    fields = importlib.metadata.Distribution.at(info).metadata
    assert (fields["Name"], fields["Summary"]) == ("My.Probe", "Zoë's probe")
    assert fields.get_all("Requires-Dist") == [f"torch=={OWN_VERSION}", "numpy>=2"]
    assert fields["Description"] == (project / "README.md").read_text()

    (project / "tests/rules/extension/probe_answer.h").write_text("#define ANSWER 43\n")
    printed = run(*install, "-e", project, active=programs)
    assert run(*answer, active=programs) == "43\n"
    # One compile and the link.
    assert re.search(r"processes: .*\b2 \S*sandbox", printed), printed
