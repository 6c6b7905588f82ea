"""A uv.lock gives the wheels that `uv sync --all-extras --all-groups` installs."""

import shutil
import subprocess
import sys

import pytest

from tests.e2e.tiny_wheels import write_wheel

LOCK = """
version = 1
requires-python = ">=3.11"

[[package]]
name = "app"
version = "0.1"
source = {{ virtual = "." }}
dependencies = [
  {{ name = "kit", extra = ["fast"] }},
  {{ name = "solo", version = "0.2", marker = "os_name == 'nt'" }},
  {{ name = "solo", version = "0.3", marker = "os_name != 'nt'" }},
  {{ name = "source", marker = "sys_platform == '{platform}'" }},
]

[[package]]
name = "kit"
version = "1.0"
source = {{ registry = "files" }}
wheels = [
  {{ path = "kit-1.0-py3-none-win32.whl", hash = "sha256:00" }},
  {{ path = "kit-1.0-py3-none-any.whl", hash = "sha256:{kit}" }},
]
optional-dependencies = {{ fast = [{{ name = "deep" }}], slow = [{{ name = "source" }}] }}

[[package]]
name = "deep"
version = "1.0"
source = {{ path = "files/deep-1.0-py3-none-any.whl" }}
wheels = [{{ filename = "deep-1.0-py3-none-any.whl", hash = "sha256:{deep}" }}]

[[package]]
name = "solo"
version = "0.2"
source = {{ registry = "files" }}

[[package]]
name = "solo"
version = "0.3"
source = {{ registry = "files" }}
wheels = [{{ path = "solo-0.3-py3-none-any.whl" }}]

[[package]]
name = "source"
version = "1.0"
source = {{ registry = "files" }}
sdist = {{ path = "source-1.0.tar.gz", hash = "sha256:00" }}
"""
PROJECT = """
[project]
name = "app"
version = "0.1"
requires-python = ">=3.11"
dependencies = ["kit[fast]", "solo==0.2; os_name == 'nt'", "solo==0.3; os_name != 'nt'"]
optional-dependencies = { more = ["own"] }

[dependency-groups]
dev = ["tester"]

[tool.uv.sources]
own = { path = "vendor/own-1.0-py3-none-any.whl" }
"""


@pytest.fixture
def lock(project):
    versions = {"deep": "1.0", "kit": "1.0", "solo": "0.3"}
    lines = {n: write_wheel(project.folder / "files", n, v) for n, v in versions.items()}
    digests = {name: line.rpartition(":")[2] for name, line in lines.items()}
    return lambda platform: LOCK.format(platform=platform, **digests)


def test_markers_versions_and_extras_are_followed(project, lock):
    project.require(lock("win32"), "uv.lock")
    pins = {pin["name"]: (pin["version"], pin["extras"]) for pin in project.read("uv.lock")}
    assert pins == {"deep": ("1.0", []), "kit": ("1.0", ["fast"]), "solo": ("0.3", [])}
    assert len([name for name in project.fetch("uv.lock") if name.endswith("/METADATA")]) == 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("== 'win32'", "== 'linux'", "has no wheel of source for this Python"),
        (">=3.11", ">=3.99", "is for Python >=3.99"),
        ("version = 1\n", "version = 2\n", "has version 2"),
        ("version = 1\n", "version = 1\nconflicts = [[]]\n", "uv export"),
        ('name = "deep"\n', 'name = "other"\n', "is not a valid uv.lock"),
    ],
)
def test_a_lock_that_cannot_serve(project, lock, old, new, message):
    project.require(lock("win32").replace(old, new), "uv.lock")
    assert message in project.tool("read_lock", "x86_64=uv.lock").stderr


@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv on PATH")
def test_a_lock_that_uv_wrote(project):
    requires = ["deep; extra == 'fast'", "unused; extra == 'slow'", "unused; os_name == 'nt'"]
    write_wheel(project.wheels, "kit", "1.0", requires=requires, extras=["fast", "slow"])
    for name, version in [("solo", "0.2"), ("solo", "0.3"), ("deep", "1"), ("unused", "1")]:
        write_wheel(project.wheels, name, version)
    write_wheel(project.wheels, "tester", "1.0")
    write_wheel(project.folder / "vendor", "own", "1.0")
    project.require(PROJECT, "pyproject.toml")
    options = [
        "--offline",
        "--no-cache",
        "--no-index",
        "--find-links=wheels",
        "--python",
        sys.executable,
    ]
    subprocess.run(
        ["uv", "sync", "--all-extras", "--all-groups", *options], cwd=project.folder, check=True
    )
    expected = {path.name for path in project.folder.glob(".venv/lib/*/*/*.dist-info")}
    assert len(expected) == 5
    assert {
        n.split("/")[-2] for n in project.fetch("uv.lock") if n.endswith("/METADATA")
    } == expected
