"""What the PEP 517 back end decides before and after Bazel. tests/e2e has the whole."""

import os
import subprocess
import sys
import sysconfig
import tarfile
import venv
from pathlib import Path

import pytest
import rules_pytorch_backend
from rules_pytorch_backend import bazel, calling_environment, source_archive

MINOR = sys.version_info.minor


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    Path("pyproject.toml").write_text('[tool.rules_pytorch]\nwheel = "//:wheel"\n')
    for name in ("PYTORCH_PYTHON", *bazel.FLAG_OF_VARIABLE):
        monkeypatch.delenv(name, raising=False)


def environment(folder, torch_version=None):
    venv.create(folder, symlinks=True)
    if torch_version:
        torch = folder / f"lib/python3.{MINOR}/site-packages/torch"
        torch.mkdir()
        (torch / "__init__.py").touch()
        (torch / "version.py").write_text(f"__version__ = '2.12.0'\n{torch_version}")
    return str(folder / "bin/python")


def call_from(monkeypatch, python, *on_path, pip=False):
    site = sysconfig.get_path("purelib")
    others = [each for each in sys.path if each != site]
    monkeypatch.setattr(sys, "path", others if pip else [*others, site])
    monkeypatch.setattr(sys, "executable", python)
    monkeypatch.setenv("PATH", ":".join(os.path.dirname(each) for each in on_path))


@pytest.mark.parametrize(
    ("version", "accelerator"),
    [("cuda = None", "cpu"), ("cuda = '13.0'", "cuda"), ("hip = '7.0'", "rocm")],
)
def test_the_callers_torch_chooses_the_accelerator(tmp_path, monkeypatch, version, accelerator):
    python = environment(tmp_path / "own", version)
    call_from(monkeypatch, python)
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0 9.0")
    assert bazel.torch_flags() == [
        "--@rules_pytorch//rules/config:cuda_archs=8.0 9.0",
        f"--repo_env=PYTORCH_PYTHON={python}",
        f"--@rules_pytorch//rules/config:accelerator={accelerator}",
    ]


def test_from_a_build_environment_only_the_active_one_counts(tmp_path, monkeypatch):
    temporary, empty = environment(tmp_path / "temporary"), environment(tmp_path / "empty")
    with_torch = environment(tmp_path / "with_torch", "cuda = None")
    call_from(monkeypatch, temporary, temporary, with_torch, empty)
    assert calling_environment.find_torch().python == with_torch
    call_from(monkeypatch, temporary, temporary, empty, with_torch)
    assert calling_environment.find_torch() is None
    monkeypatch.setenv("PYTORCH_PYTHON", empty)
    with pytest.raises(SystemExit, match=r"PYTORCH_PYTHON names .* with torch"):
        calling_environment.find_torch()


def test_pips_isolated_build_takes_no_other_environments_torch(tmp_path, monkeypatch):
    empty, other = environment(tmp_path / "empty"), environment(tmp_path / "other", "cuda = None")
    for on_path in ([empty, other], [other]):
        call_from(monkeypatch, empty, *on_path, pip=True)
        assert calling_environment.find_torch() is None


def test_a_wheel_for_another_python_is_refused():
    for tag in ("py3-none-any", "cp39-abi3-linux_x86_64", f"cp3{MINOR}-cp3{MINOR}-linux_x86_64"):
        rules_pytorch_backend.check_python(f"a-1-{tag}.whl")
    for tag in ("cp39-cp39-linux_x86_64", "cp399-abi3-linux_x86_64"):
        with pytest.raises(SystemExit, match="Install torch in this environment first"):
            rules_pytorch_backend.check_python(f"a-1-{tag}.whl")


def test_a_project_that_names_no_wheel_or_an_absent_bazel_is_told(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    Path(".bazelversion").write_text("8.7.0\n")
    with pytest.raises(SystemExit, match=r"asks for Bazel 8\.7\.0.*Bazelisk"):
        rules_pytorch_backend.build_wheel(str(tmp_path))
    Path("pyproject.toml").write_text("")
    with pytest.raises(SystemExit, match=r"\[tool\.rules_pytorch\] wheel"):
        rules_pytorch_backend.build_wheel(str(tmp_path))


@pytest.mark.parametrize("uses_git", [False, True])
def test_a_source_archive_has_the_sources_alone(tmp_path, uses_git):
    sources = ["pyproject.toml", ".bazelrc", "src/größe.c"]
    for name in [*sources[1:], "dist/old.whl", ".venv/pyvenv.cfg", "src/__pycache__/a.pyc"]:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    Path("bazel-bin").symlink_to(tmp_path)
    if uses_git:
        Path("secret.env").touch()
        subprocess.run(["git", "init", "-q"], check=True)
        subprocess.run(["git", "add", *sources], check=True)
    source_archive.write_source_archive(Path("dist/my_ops-1.2.tar.gz"), "my-ops", "1.2")
    with tarfile.open("dist/my_ops-1.2.tar.gz") as tar:
        assert set(tar.getnames()) == {f"my_ops-1.2/{name}" for name in [*sources, "PKG-INFO"]}
        assert b"Name: my-ops\nVersion: 1.2\n" in tar.extractfile("my_ops-1.2/PKG-INFO").read()


def archived(tmp_path):
    source_archive.write_source_archive(tmp_path / "a-1.tar.gz", "a", "1")
    with tarfile.open(tmp_path / "a-1.tar.gz") as tar:
        return {name.removeprefix("a-1/") for name in tar.getnames()}


@pytest.fixture
def secret():
    Path(".gitignore").write_text(".env\n")
    Path(".env").write_text("TOKEN=1\n")


@pytest.mark.parametrize("is_checkout", [False, True], ids=["a copy", "nothing added yet"])
def test_ignored_files_stay_out_of_a_project_that_git_does_not_track(tmp_path, secret, is_checkout):
    if is_checkout:
        subprocess.run(["git", "init", "-q", tmp_path], check=True)
    assert archived(tmp_path) == {".gitignore", "PKG-INFO", "pyproject.toml"}


@pytest.mark.parametrize(
    ("is_checkout", "variable", "message"),
    [
        (False, "PATH", "git is not on PATH"),
        (True, "PATH", "git is not on PATH"),
        # As for a checkout that is mounted into a container.
        (True, "GIT_TEST_ASSUME_DIFFERENT_OWNER", "dubious ownership"),
    ],
)
def test_without_gits_answer_there_is_no_source_archive(
    tmp_path, monkeypatch, secret, is_checkout, variable, message
):
    if is_checkout:
        subprocess.run(["git", "init", "-q"], check=True)
        subprocess.run(["git", "add", "."], check=True)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv(variable, "1")
    with pytest.raises(SystemExit, match=message):
        archived(tmp_path)
    assert not (tmp_path / "a-1.tar.gz").exists()


def test_with_stacks_the_callers_python_chooses_one_and_its_torch_does_not_count(
    tmp_path, monkeypatch
):
    call_from(monkeypatch, environment(tmp_path / "own", "cuda = '13.0'"))
    assert bazel.torch_flags({"3.9": "old", f"3.{MINOR}": "ours"}) == [
        "--@rules_pytorch//rules/config:stack=ours",
        "--repo_env=PYTORCH_PYTHON=",
    ]
    with pytest.raises(SystemExit, match=rf"is for Python 3\.9, and this is Python 3\.{MINOR}"):
        bazel.torch_flags({"3.9": "old"})


def test_progress_reaches_the_terminal_when_pip_hides_the_output(tmp_path):
    build = ["/bin/sh", "-c", "echo '[1 / 1,200] Compiling a.cc' >&2; echo noise >&2; exit 3"]
    hook = "import sys, rules_pytorch_backend.progress as p; sys.stderr = open('log', 'w')"
    hook += f"; print(p.run_with_progress({build}, {{}}))"
    code = f"import pty, sys; pty.spawn([sys.executable, '-c', {hook!r}])"
    shown = subprocess.check_output([sys.executable, "-c", code], stdin=subprocess.DEVNULL)
    assert shown.split(b"\r\x1b[K") == [b"", b"  [1 / 1,200] Compiling a.cc ", b"3\r\n"]
    assert Path("log").read_text() == "[1 / 1,200] Compiling a.cc\nnoise\n"
