"""Fetching from a mirror of conda-forge, on loopback."""

import hashlib
import json
import shutil


def test_a_mirror_that_wants_a_password_and_fails_at_first(project, index, tmp_path):
    package = tmp_path / "package"
    (package / "info").mkdir(parents=True)
    (package / "hello.txt").write_text("hello")
    record = {"name": "hello", "version": "1.0", "build": "0", "build_number": 0}
    (package / "info" / "index.json").write_text(json.dumps(record))
    (package / "info" / "files").write_text("hello.txt")
    shutil.make_archive(index.folder / "channel" / "noarch" / "hello-1.0-0", "bztar", package)
    (archive,) = index.folder.glob("channel/noarch/*")
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    project.require(f"{digest}  noarch/{archive.name}", "conda.lock")
    project.environment["RULES_PYTORCH_CONDA_CHANNEL"] = f"{index.url}/channel"
    project.environment["HOME"] = str(tmp_path)
    install = ["conda_packages", "install", "conda.lock", "prefix"]

    index.login = "zoe:s3cret"
    assert "Could not install conda.lock from conda-forge" in project.tool(*install).stderr
    (tmp_path / ".netrc").write_text("machine 127.0.0.1 login zoe password s3cret\n")
    index.outages = 2
    project.succeed(*install)
    assert (project.folder / "prefix" / "hello.txt").read_text() == "hello"
    assert index.outages == 0
