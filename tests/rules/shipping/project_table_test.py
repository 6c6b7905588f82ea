"""[project] of pyproject.toml gives the metadata that setuptools gives."""

import configparser
import email
import json
import os
import subprocess
import sys
from email.utils import getaddresses
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from rules_pytorch_backend import check_name, project_table
from write_wheel import dist_info

FULL = """
name = "my-ops"
version = "1.2rc1"
description = "Größe"
readme = "README.md"
requires-python = ">=3.11"
license = "MIT OR Apache-2.0"
license-files = ["LICENSE*", "vendor/*/LICENSE"]
authors = [{ name = "A, Inc.", email = "a@example.org" }, { name = "B" }, { email = "c@c.test" }]
maintainers = [{ name = "D", email = "d@example.org" }]
keywords = ["kernels", "torch ops"]
classifiers = ["Programming Language :: C++"]
urls = { Home = "https://example.org" }
dependencies = ["numpy>=2", "scipy[io]; python_version < '3.13'"]
optional-dependencies = { plots = ["matplotlib"] }
scripts = { my-ops = "my_ops:main" }
gui-scripts = { my-gui = "my_ops:gui" }
entry-points = { "torch.backends" = { mine = "my_ops:load" } }
"""
OLDER = """
name = "my-ops"
version = "1.2"
readme = { text = "Plain", content-type = "text/x-rst" }
license = { text = "All rights reserved" }
"""
UNSET = dict.fromkeys(["author", "license", "python_requires", "readme", "summary"], "")
UNSET |= {
    name: [] for name in ["classifiers", "conflicts", "license_files", "provides", "requires"]
}
UNSET |= {name: {} for name in ["entry_points", "extras", "urls"]}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ours(table, **attributes):
    """The .dist-info folder. This joins the table to the attributes as stated_project.bzl does."""
    Path("pyproject.toml").write_text("[tool.setuptools]\npackages = []\n[project]" + table)
    pieces = [flag.removeprefix(project_table.FLAG) for flag in project_table.project_flags()]
    stated = json.loads("".join(pieces))
    return dist_info(UNSET | attributes | stated | json.loads(stated["rest"]), "py3-none-any")


def setuptools_dist_info():
    os.mkdir("out")
    code = "from setuptools import build_meta as b; b.prepare_metadata_for_build_wheel('out')"
    subprocess.run([sys.executable, "-c", code], check=True)
    (folder,) = Path("out").glob("*.dist-info")
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def understood(files):
    message = email.message_from_string(files["METADATA"].decode())
    fields = {
        name: sorted(message.get_all(name)) for name in {*message} - {"Dynamic", "Metadata-Version"}
    }
    fields["Requires-Dist"] = set(map(Requirement, fields.get("Requires-Dist", [])))
    for name in ("Author-email", "Maintainer-email"):
        fields[name] = getaddresses(fields.get(name, []))
    entry_points = configparser.ConfigParser()
    entry_points.read_string(files.get("entry_points.txt", b"").decode())
    licenses = {name: text for name, text in files.items() if name.startswith("licenses/")}
    groups = {name: dict(group) for name, group in entry_points.items()}
    return fields, message.get_payload().strip(), groups, licenses


@pytest.mark.parametrize("table", [FULL, OLDER], ids=["full", "older"])
def test_it_says_what_setuptools_says(table):
    for name in ["README.md", "LICENSE.txt", "vendor/a/LICENSE"] * (table is FULL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"Zoë's {name}\n")
    assert understood(ours(table)) == understood(setuptools_dist_info())


def test_what_the_table_leaves_out_comes_from_the_wheel():
    files = ours('\nname = "a"\ndescription = "table"', version="3", summary="wheel", author="E")
    assert b"Version: 3\nSummary: table\nAuthor: E\n" in files["METADATA"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('dependences = ["numpy"]', "has no field dependences"),
        ('dependencies = "numpy"', "dependencies cannot be 'numpy'"),
        ('version = "1"\ndynamic = ["version"]', "also lists it as dynamic"),
        ('readme = "missing.md"', "readme: cannot read missing.md"),
        ('license-files = ["../*"]', "matches no file of the project"),
        ('authors = ["A"]', "authors: write each as"),
    ],
)
def test_a_mistake_is_named(line, message):
    with pytest.raises(SystemExit, match=message):
        ours(f'\nname = "a"\n{line}')


def test_a_wheel_of_another_name_is_refused():
    ours('\nname = "My.Ops"', version="1")
    check_name("my_ops-1-py3-none-any.whl")
    with pytest.raises(SystemExit, match=r"the name My\.Ops.* gives my_ops_cpu"):
        check_name("my_ops_cpu-1-py3-none-any.whl")
