"""What `pip install` takes as wheels, we lock and fetch, and the files are the same."""

import hashlib
import json
import re
import warnings
import zipfile
from pathlib import Path

import pytest

from tests.e2e.tiny_wheels import write_wheel
from tests.rules.locks.project import fetched

SOLO = "solo-0.3-py3-none-any.whl"


def publish(index, name, version, **settings):
    return write_wheel(index.folder / name, name, version, {f"{name}.py": "index"}, **settings)


def digest(pin):
    return pin.rpartition(":")[2]


def assert_locks_like_pip(project, text):
    project.require(text)
    project.lock(locks=[""])
    project.lock("--check=update", locks=[""])
    expected = project.pip_install()
    assert expected
    assert project.fetch() == expected


def assert_fetches_like_pip(project, text, name="lock.txt"):
    project.require(text, name)
    expected = project.pip_install(name)
    assert expected
    assert project.fetch(name) == expected


def test_a_wheel_that_is_named_by_its_address_comes_from_there(project, index):
    forms = [
        "{name}@{url}",
        "{name} @ {url}#sha256={sha256}",
        "{name}[x] @ {url}?download=true ; os_name == 'posix'",
        "{url}; os_name == 'posix'",
        "./vendor é#1/{file}[x]",
        "{name} @ {uri}",
        "{vendor}/{file}",
        "{name} @ ${{FILES}}/{file}",
    ]
    lines, vendor = [], project.folder / "vendor é#1"
    project.environment["FILES"] = f"{index.url}/s3cret"
    for number, form in enumerate(forms):
        name, file = f"own{number}", f"own{number}-0.3-py3-none-any.whl"
        publish(index, name, "0.3")
        for folder in (vendor, index.folder / "files", index.folder / "s3cret"):
            pin = write_wheel(folder, name, "0.3", {f"{name}.py": "own"}, extras=["x"])
        url, uri = f"{index.url}/files/{file}", (vendor / file).as_uri()
        sha256 = digest(pin)
        lines.append(form.format(**locals()))
    assert_locks_like_pip(project, "\n".join(lines))
    assert "s3cret" not in project.text()
    assert project.pins()["own4[x]"] == "file:../vendor%20%C3%A9%231/own4-0.3-py3-none-any.whl"


def test_pip_installs_our_lock_from_its_folder(project, index):
    write_wheel(project.folder / "vendor é", "solo", "0.3", {"solo.py": "own"})
    publish(index, "solo", "0.3")
    project.require(f"./vendor é/{SOLO}")
    project.succeed("lock_requirements", "requirements.in")
    assert project.pip_install("requirements.txt") == project.pip_install()


def test_a_wheel_may_require_another_by_its_address(project, index):
    publish(index, "solo", "0.3")
    write_wheel(index.folder / "files", "solo", "0.3", {"solo.py": "own"})
    publish(index, "app", "1.0", requires=[f"solo @ {index.url}/files/{SOLO}"])
    assert_locks_like_pip(project, "app")


def test_what_pip_passes_over_changes_nothing(project, index):
    publish(index, "fast", "1.0")
    lines = [
        "fast --index-url file:///no/index",
        "git @ git+file:///no/repository ; sys_platform == 'win32'",
        "file:///no/source-1.0.tar.gz ; sys_platform == 'darwin'",
    ]
    assert_locks_like_pip(project, "\n".join(lines))
    assert "--index-url" not in project.text()


def test_a_link_may_have_another_hash_and_metadata_of_its_own(project, index):
    publish(index, "solo", "0.3")
    wheel = index.folder / "solo" / SOLO
    metadata = zipfile.Path(wheel, "solo-0.3.dist-info/METADATA").read_bytes()
    Path(f"{wheel}.metadata").write_bytes(metadata)
    link = f"{SOLO}#md5={hashlib.md5(wheel.read_bytes()).hexdigest()}"
    (wheel.parent / "index.html").write_text(f'<a href="{link}" data-core-metadata="true">w</a>')
    assert_locks_like_pip(project, "solo")


def test_the_locked_wheel_is_fetched_although_this_machine_could_take_a_newer(project, index):
    pin = publish(index, "solo", "0.3", tag="py3-none-manylinux_2_28_x86_64")
    publish(index, "solo", "0.3", tag="py3-none-manylinux_2_29_x86_64")
    project.require("solo")
    project.lock(locks=[""])
    assert digest(pin) in project.text()
    assert any(b"manylinux_2_28" in contents for contents, _ in project.fetch().values())


def test_locks_of_other_tools(project, index):
    pins = {name: publish(index, name, "1.0") for name in ("padded", "linked")}
    publish(index, "torch", "2.13.0")
    lines = [
        pins["padded"].replace("==1.0", "==1.0.0"),
        publish(index, "torch", "2.13.0+cpu").replace("+cpu", ""),
        f"linked @ {index.url}/linked/linked-1.0-py3-none-any.whl#sha256={digest(pins['linked'])}",
        "git @ git+file:///no/repository ; sys_platform == 'win32'",
    ]
    assert_fetches_like_pip(project, "\n".join(lines))


def test_a_plain_version_is_fetched_beside_a_local_one(project, index):
    project.require(publish(index, "torch", "2.13.0"), "lock.txt")
    publish(index, "torch", "2.13.0+cpu")
    assert any("torch-2.13.0.dist-info" in name for name in project.fetch("lock.txt"))


def test_a_pylock_that_pip_wrote(project, index):
    publish(index, "app", "1.0", requires=["solo"])
    write_wheel(project.folder / "vendor", "solo", "0.3", {"solo.py": "own"})
    project.succeed("pip", "lock", "app", f"./vendor/{SOLO}")
    assert project.fetch("pylock.toml") == project.pip_install("pylock.toml") != {}


PYLOCK = """
lock-version = "1.0"
created-by = "a test"
[[packages]]
name = "solo"
wheels = [
  {{ path = "vendor/solo-0.3-py3-none-win32.whl", hashes = {{ sha256 = "00" }} }},
  {{ path = "vendor/solo-0.3-py3-none-any.whl", hashes = {{ sha256 = "{sha256}" }} }},
]
[[packages]]
name = "source"
marker = "sys_platform == '{platform}'"
sdist = {{ path = "source-1.0.tar.gz", hashes = {{ sha256 = "00" }} }}
"""


def test_a_pylock_for_several_platforms(project):
    sha256 = digest(write_wheel(project.folder / "vendor", "solo", "0.3", {"solo.py": "own"}))
    assert_fetches_like_pip(project, PYLOCK.format(sha256=sha256, platform="win32"), "pylock.toml")
    for text, message in [
        (PYLOCK.format(sha256=sha256, platform="linux"), "has no wheel of source for this Python"),
        ('lock-version = "1.0"', "Missing required value in 'created-by'"),
        ("solo==0.3", "line 1"),
    ]:
        project.require(text, "pylock.toml")
        assert message in project.tool("read_lock", "x86_64=pylock.toml").stderr


@pytest.mark.parametrize("form", ["{name} @ {url}", "--find-links {url}\n{name}==1.0"])
def test_a_lock_makes_one_request_for_each_address(project, index, form):
    lines, paths = [], []
    for name in ("a", "b", "c"):
        pin = write_wheel(index.folder / "files", name, "1.0")
        paths.append(f"/files/{name}-1.0-py3-none-any.whl")
        lines.append(form.format(name=name, url=index.url + paths[-1]) + " " + pin.split()[1])
    project.require("\n".join(lines), "lock.txt")
    project.fetch("lock.txt")
    assert index.requests == paths


def odd_wheel(project, members):
    """Its members come after those of a plain My_Pkg 1.0. Returns its line for a lock."""
    write_wheel(project.folder, "My_Pkg", "1.0", {"pkg/a.py": "first", "pkg/b.py": "root"})
    path = project.folder / "My_Pkg-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "a") as wheel, warnings.catch_warnings(action="ignore"):
        for name, text in members.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if "run" in name else 0o100644) << 16
            wheel.writestr(entry, text)
    return f"./{path.name} --hash=sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"


ODD_MEMBERS = {
    "my_pkg-1.0.data/purelib/pkg/b.py": "data",
    "my_pkg-1.0.data/platlib/pkg/c.py": "native",
    "my_pkg-1.0.data/data/share/a note": "note",
    "my_pkg-1.0.data/scripts/both": "#!python\nprint('the file')",
    "my_pkg-1.0.data/scripts/run": "#!python\nprint('a script')",
    "My_Pkg-1.0.dist-info/entry_points.txt": "[console_scripts]\nboth = pkg.a:main [x]\n"
    "[plugins]\nsame = pkg\nsame = pkg.a\n",
    "pkg/a.py": "second",
    "pkg/empty/": "",
    "pkg/./run.sh": "",
    "pkg/__pycache__/kept.txt": "kept",
}


def test_a_wheel_that_bends_the_rules(project):
    assert_fetches_like_pip(project, odd_wheel(project, ODD_MEMBERS))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"iris.data": ""}, "iris.data is not in one of the folders that .data allows"),
        ({"../outside.py": ""}, "outside of the target directory"),
        ({"My_Pkg-1.0.dist-info/entry_points.txt": "[gui_scripts]\na = b"}, "a names no function"),
    ],
)
def test_a_wheel_that_pip_refuses(project, members, message):
    project.require(odd_wheel(project, members), "lock.txt")
    assert project.tool("pip", "install", "--prefix=unused", "-r", "lock.txt").returncode
    result, _ = project.fetch_pin(*project.read("lock.txt"))
    assert "The wheel of my-pkg 1.0 is broken: " in result.stderr
    assert message in result.stderr


def test_the_layout_changes_when_what_we_make_of_a_wheel_does(project):
    project.require(odd_wheel(project, ODD_MEMBERS | {"pkg/BUILD": "", "pkg/a:b": ""}), "lock.txt")
    result, folder = project.fetch_pin(*project.read("lock.txt"))
    answer = json.loads(result.stdout) | {"sha256": "", "url": ""}
    first_lines = {path.read_text().partition("\n")[0] for path in folder.glob("prefix/bin/*")}
    made = [answer, sorted(fetched(folder).items()), sorted(first_lines)]
    text = re.sub(r"python3\.\d+t?|cpython-\d+", "", str(made))
    layout = f'LAYOUT = "{hashlib.sha256(text.encode()).hexdigest()[:16]}"'
    assert layout in Path("rules/private/pypi/wheel.bzl").read_text(), f"wheel.bzl needs {layout}"


def test_the_password_comes_from_the_users_keyring(project, index, tmp_path):
    publish(index, "solo", "0.3")
    index.login = "zoe:s3cret"
    keyring = tmp_path / "bin" / "keyring"
    keyring.parent.mkdir()
    keyring.write_text("""#!/bin/sh\necho '{"username": "zoe", "password": "s3cret"}'""")
    keyring.chmod(0o755)
    project.environment["PATH"] = f"{keyring.parent}:/usr/bin:/bin"
    assert_locks_like_pip(project, "solo")
    project.environment["PIP_KEYRING_PROVIDER"] = "disabled"
    assert "No matching distribution found for solo" in project.error(locks=[""])
