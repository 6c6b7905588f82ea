"""What torch_wheel refuses, against packaging's and auditwheel's own idea of what is valid."""

import ctypes
import importlib.resources
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import manylinux
import pytest
from debug_symbols import DebugSymbols
from packaging.metadata import Metadata
from packaging.requirements import InvalidRequirement, Requirement
from setup_error import SetupError
from wheel_libraries import installable
from wheel_metadata import Project, entry_points, metadata
from wheels import search_path
from write_wheel import check_places

EMPTY = {name: {} if "dict" in str(kind) else "" for name, kind in Project.__annotations__.items()}


def project(**attributes):
    return EMPTY | {"distribution": "demo", "version": "1.0"} | attributes


@pytest.fixture
def library(tmp_path):
    def build(name, source, *options):
        command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / name, *options]
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(command, input=source, text=True, check=True)
        return tmp_path / name

    return build


DROP = DebugSymbols("drop", "objcopy")
LINKING = dict.fromkeys(["carriable", "generated", "local_folders", "torch_libraries"], ())
LINKING["folder"] = "demo.libs"


def installed(path, platform="linux_x86_64", **linking):
    return installable({"pkg/a.so": path}, LINKING | linking, platform, DROP)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("empty", "The wheel would be empty"),
        ("leads_out", 'folder: "opt/../.." leads out of the archive'),
        ("not_required", "shipping:demo depends on iniconfig, which pip would not install"),
        ("two_of_one_name", "would both be share/README.md in the wheel"),
    ],
)
def test_analysis_fails(target, message):
    assert message in json.loads(Path("tests/rules/shipping/failures.json").read_text())[target][0]


@pytest.mark.parametrize(
    "text",
    [
        *(
            "a",
            " A.b-c >= 1.0 , != 1.5.* ",
            "a (>=1,<2)",
            "a[x, y]==1.0+cpu",
            "a~=1.2;os_name=='x'",
        ),
        "a @ https://example.org/a;b.whl ; python_version<'3.12'",
        "a; ('x' not in platform_machine or os_name == 'nt') and sys_platform != \"a;b\"",
        *("", "a=1", "a 1.0", "a>=", "a[x", "-r other.txt", "a # why", "a; python<3", "a;", "a\nb"),
        *("numpy>=1.26.*", "numpy~=2", "numpy>1.0+cpu", "numpy==1.x", "numpy[]", "numpy===any"),
    ],
)
def test_a_requirement_is_valid_if_it_is_for_pip(text):
    try:
        expected = Requirement(text)
    except InvalidRequirement:
        with pytest.raises(SetupError, match=r"extras: .* is not a requirement"):
            metadata(project(extras={"more": [text]}))
    else:
        written = Metadata.from_email(metadata(project(requires=[text], extras={"more": [text]})))
        plain, extra = written.requires_dist
        assert plain == expected
        assert not extra.marker.evaluate({"extra": ""})
        assert extra.marker.evaluate({"extra": "more"}) == (
            not expected.marker or expected.marker.evaluate()
        )


@pytest.mark.parametrize(
    ("attribute", "value"),
    [
        ("distribution", "my ops"),
        ("distribution", "ops-{flavor}"),
        ("version", "1.0-rc1"),
        ("version", "v1.0"),
        ("version", "1.0+git+cpu"),
        ("python_requires", "3.11"),
        ("python_requires", ">=3.*"),
        ("license", "Apache"),
        ("license", "MIT or later"),
    ],
)
def test_a_bad_value_is_named(attribute, value):
    with pytest.raises(SetupError) as error:
        metadata(project(**{attribute: value}))
    assert f"{attribute}: {value!r} is not valid. Write it as" in str(error.value)


@pytest.mark.parametrize("label", ["Docs, latest", "", "x" * 33])
def test_a_bad_label_of_a_url_is_named(label):
    with pytest.raises(SetupError, match=f"urls: {label!r} is not valid"):
        metadata(project(urls={label: "https://example.org"}))


@pytest.mark.parametrize(
    ("places", "message"),
    [
        (["site/iris.data"], "iris.data cannot be at the top of a wheel"),
        (["site/iris.data/rows.csv"], "iris.data cannot be at the top of a wheel"),
        (["site/other-1.0.dist-info/METADATA"], "other-1.0.dist-info cannot be at the top"),
        (["bin/run"], "bin/run is both in `scripts` and in `data_files`"),
        (["share/a", "share/a/b"], "share/a would be both a file and a folder"),
    ],
)
def test_a_place_that_pip_cannot_install_is_named(places, message):
    scripts = project(entry_points={"console_scripts": ["run = pkg:f"]})
    check_places(["site/pkg/iris.data", "share/iris.data", "bin/other"], "site", scripts)
    with pytest.raises(SetupError, match=message):
        check_places(places, "site", scripts)


def test_two_scripts_of_one_name():
    groups = {"console_scripts": ["run = a:f"], "gui_scripts": ["run = b:f"]}
    with pytest.raises(SetupError, match="scripts: 'run' is there twice"):
        entry_points(project(entry_points=groups))


@pytest.mark.parametrize(
    "line",
    [
        *("run = main.py", "run = pkg/main:f", "run", "run = 1pkg:f", "run = pkg.:f"),
        *("../run = pkg:f", "my tool = pkg:f", "#run = pkg:f", " = pkg:f"),
    ],
)
def test_a_script_names_a_function(line):
    with pytest.raises(SetupError, match=r"scripts: .* is not valid"):
        entry_points(project(entry_points={"console_scripts": [line]}))


def test_a_readme_from_windows_reads_as_a_clean_one(tmp_path):
    readme = tmp_path / "README.md"
    readme.write_bytes("# é\r\nb\r\n".encode("utf-8-sig"))
    assert metadata(project(readme=str(readme))).endswith("markdown\n\n# é\nb\n")
    readme.write_text("# é", "utf-16")
    with pytest.raises(SetupError, match="is not UTF-8"):
        metadata(project(readme=str(readme)))


def test_our_manylinux_table_agrees_with_auditwheels():
    text = importlib.resources.files("auditwheel.policy").joinpath("manylinux-policy.json")
    policies = {int(p["name"].split("_")[2]): p for p in json.loads(text.read_text())[1:]}
    first = {}
    for glibc, policy in sorted(policies.items()):
        for family, versions in policy["symbol_versions"].get("x86_64", {}).items():
            for version in versions:
                first.setdefault(f"{family}_{version}", max(glibc, manylinux.OLDEST_GLIBC))
    # Not every release of glibc has a policy of its own.
    exact = {name: glibc for name, glibc in first.items() if not name.startswith("GLIBC_2.")}
    assert {name: manylinux.glibc_for(name) for name in exact} == exact
    assert all(map(manylinux.SYSTEM_LIBRARIES.fullmatch, policies[28]["lib_whitelist"]))


def test_a_manylinux_tag_is_checked(library, tmp_path):
    (tmp_path / "versions").write_text("GLIBCXX_3.4.30 { global: f; };")
    options = [f"-Wl,--version-script={tmp_path}/versions", "-Wl,-soname,libstdc++.so.6"]
    new = library("new.so", "void f() {}", *options)
    user = library("a.so", "void f(); void g() { f(); }", "-xnone", new)
    assert installed(user, "manylinux_2_35_x86_64")
    with pytest.raises(SetupError, match=r"needs GLIBCXX_3\.4\.30.* to manylinux_2_35_x86_64"):
        installed(user, "manylinux_2_34_x86_64")
    with pytest.raises(SetupError, match="'manylinux2014_x86_64' is not supported"):
        installed(user, "manylinux2014_x86_64")
    with pytest.raises(SetupError, match=r"pkg/a\.so is native code"):
        installed(user, "any")

    verbs = library("verbs.so", "void f() {}", "-Wl,-soname,libibverbs.so.1")
    user = library("a.so", "void f(); void g() { f(); }", "-xnone", verbs)
    with pytest.raises(SetupError, match=r"needs libibverbs\.so\.1, which manylinux_2_28"):
        installed(user, "manylinux_2_28_x86_64")
    assert set(installed(user, "manylinux_2_28_x86_64", carriable=[verbs])) == {
        "demo.libs/libibverbs.so.1",
        "pkg/a.so",
    }


def test_a_search_path_keeps_what_still_holds_and_the_symbol_that_shares_its_end(library):
    folders = "/opt/vendor/lib:$ORIGIN:/home/me/venv/lib:$ORIGIN/../_solib_k8/my_function"
    path = library("a.so", "void my_function() {}", "-fuse-ld=bfd", f"-Wl,-rpath,{folders}")
    path.write_bytes(installed(path, local_folders=["/home/me/venv"])["pkg/a.so"])
    assert search_path(path.read_bytes()) == ["/opt/vendor/lib", "$ORIGIN"]
    assert b" T my_function\n" in subprocess.check_output(["nm", "-D", path])


def test_a_search_path_with_nothing_left_is_removed(library):
    path = library("a.so", "", "-Wl,-rpath,$ORIGIN/../_solib_k8")
    assert search_path(installed(path)["pkg/a.so"]) == []


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])
@pytest.mark.parametrize("script", ["{ global: f; local: *; };", "V1 { global: f; local: *; };"])
def test_a_library_does_not_name_the_folder_that_it_was_linked_in(
    linker, script, library, tmp_path
):
    if not shutil.which(f"ld.{linker}"):
        pytest.skip(f"needs {linker}")
    (tmp_path / "versions").write_text(script)
    options = [f"-fuse-ld={linker}", f"-Wl,--version-script={tmp_path}/versions"]
    path = library("a.so", "int getpid(); int f() { return getpid(); }", *options)
    contents = installed(path, generated=[str(path)])["pkg/a.so"]
    assert bytes(tmp_path) not in contents
    path.write_bytes(contents)
    assert ctypes.CDLL(path).f() == os.getpid()


ROOM = "-Wl,-rpath,$ORIGIN/" + "_solib_room/" * 8


@pytest.fixture
def chain(library, tmp_path):
    def build(value, *paths, links=()):
        """Each library needs the next, and the last has the value. Returns the files by path."""
        source, needed = f"int f{len(paths) - 1}() {{ return {value}; }}", []
        for depth, path in reversed(list(enumerate(paths))):
            options = [f"-Wl,-soname,{Path(path).name}", *needed, *links[depth : depth + 1]]
            needed = ["-xnone", library(path, source, *options)]
            source = f"int f{depth}(); int f{depth - 1}() {{ return f{depth}(); }}"
        return {path: tmp_path / path for path in paths}

    return build


def answers(folder, files, carriable=()):
    """What a/ext.so and b/ext.so return in one process, once the build's files are gone."""
    contents = installable(files, LINKING | {"carriable": carriable}, "linux_x86_64", DROP)
    for path in [*files.values(), *carriable]:
        path.unlink()
    for place, data in contents.items():
        (folder / "site" / place).parent.mkdir(parents=True, exist_ok=True)
        (folder / "site" / place).write_bytes(data)
    code = "import ctypes; print(*(ctypes.CDLL(f'./{each}/ext.so').f0() for each in 'ab'))"
    return subprocess.check_output([sys.executable, "-Sc", code], cwd=folder / "site", text=True)


@pytest.mark.parametrize("link", [ROOM, "-Wl,-rpath,$ORIGIN/sub"], ids=["nearest", "own path"])
def test_libraries_of_one_name_are_told_apart(chain, tmp_path, link):
    files = chain(1, "a/ext.so", "a/sub/libinner.so", links=[link])
    files |= chain(2, "b/ext.so", "b/sub/libinner.so", links=[link])
    assert answers(tmp_path, files) == "1 2\n"


def test_a_search_path_decides_before_nearness(chain, tmp_path):
    files = chain(1, "a/ext.so", "b/libinner.so", links=["-Wl,-rpath,$ORIGIN/../b"])
    files |= chain(2, "b/ext.so", "a/libinner.so", links=["-Wl,-rpath,$ORIGIN/../a"])
    assert answers(tmp_path, files) == "1 2\n"


@pytest.mark.parametrize("of_middle", [[], ["-Wl,-rpath,/x"], [ROOM]], ids=str)
def test_a_library_that_only_another_needs(chain, tmp_path, of_middle):
    files = {}
    for value, top in enumerate("ab", 1):
        paths = [f"{top}/ext.so", f"{top}/libmiddle.so", f"{top}/sub/libinner.so"]
        files |= chain(value, *paths, links=[ROOM, *of_middle])
    assert answers(tmp_path, files) == "1 2\n"


@pytest.mark.parametrize("names", [("inner", "inner"), ("one", "two")], ids=str)
def test_carried_libraries_that_need_others(chain, tmp_path, names):
    files, carriable = {}, []
    for value, top, name in zip((1, 2), "ab", names, strict=True):
        paths = [f"{top}/ext.so", f"_solib_k8/{top}/libmiddle.so", f"_solib_k8/{top}/lib{name}.so"]
        made = chain(value, *paths, links=[f"-Wl,-rpath,$ORIGIN/../_solib_k8/{top}"])
        files[paths[0]] = made.pop(paths[0])
        carriable += made.values()
    assert answers(tmp_path, files, carriable) == "1 2\n"


def test_a_name_that_could_mean_either_of_two_libraries(chain, tmp_path):
    files = chain(1, "a/ext.so", "a/x/libinner.so", links=[ROOM]) | chain(2, "a/y/libinner.so")
    with pytest.raises(SetupError, match=r"could be a/x/libinner\.so or a/y/libinner\.so"):
        answers(tmp_path, files)
