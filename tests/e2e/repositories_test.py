"""pytorch_repositories and pytorch.configure, from a workspace with tiny local wheels."""

import itertools
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.e2e.second_bazel import CHECKOUT, LOCALE, ODD_NAME, major_version
from tests.e2e.tiny_wheels import write_wheel
from tests.e2e.tiny_workspace import LOCKS, PROGRAM, TinyWorkspace


@pytest.fixture(scope="module")
def module(tmp_path_factory, start_bazel):
    return TinyWorkspace(tmp_path_factory.mktemp("module"), start_bazel, bzlmod=True)


@pytest.fixture(scope="module")
def workspace(request, tmp_path_factory, start_bazel):
    if major_version() >= 9:
        return request.getfixturevalue("module")
    return TinyWorkspace(tmp_path_factory.mktemp("workspace"), start_bazel)


@pytest.fixture(scope="module")
def own_python(tmp_path_factory):
    """A copy of our Python, to stand for one that the user has installed."""
    prefix = tmp_path_factory.mktemp("python") / ODD_NAME
    shutil.copytree(sys.base_prefix, prefix, symlinks=True)
    return prefix / "bin" / Path(sys.executable).name


def test_only_needed_wheels_are_fetched_and_they_arrive_whole(workspace):
    unfetchable = f"absent==1.0 --hash=sha256:{'0' * 64}"
    other_python = f"helper==0.1 ; python_version < '3' --hash=sha256:{'0' * 64}"
    printed = workspace.run("--", "a b", unused=unfetchable, old=other_python)
    assert "['BUILD', '__init__.py', '__pycache__', 'a b:c.txt'] True" in printed
    assert "['a b']" in printed


@pytest.mark.skipif(not LOCALE, reason="needs the sources of glibc's locales")
def test_a_workspace_with_a_non_ascii_name(workspace):
    assert not str(workspace.folder).isascii()
    assert "'helper-1.0.dist-info'" in workspace.run()


def test_wheels_may_require_each_other(workspace):
    helper = write_wheel(workspace.wheels, "helper", "1.1", {"helper.py": ""}, requires=["ring"])
    ring = write_wheel(workspace.wheels, "ring", "1.0", requires=["my-extra", "ring"])
    assert "'ring-1.0.dist-info'" in workspace.run(helper=helper, ring=ring)


def test_the_extras_that_a_lock_names_come_with_the_wheel(workspace):
    requires = ["wanted; extra == 'fast'", "absent; extra == 'slow'"]
    helper = write_wheel(
        workspace.wheels,
        "helper",
        "1.2",
        {"helper.py": ""},
        requires=requires,
        extras=["fast", "slow"],
    )
    printed = workspace.run(
        helper=helper.replace("==", "[fast,unknown]=="),
        wanted=write_wheel(workspace.wheels, "wanted", "1.0"),
        absent=f"absent==1.0 --hash=sha256:{'0' * 64}",
    )
    assert "'wanted-1.0.dist-info'" in printed


def test_a_wheel_brings_the_extras_that_it_asks_of_others(workspace):
    def pin(name, version="1.0", **settings):
        return write_wheel(workspace.wheels, name, version, {f"{name}.py": ""}, **settings)

    requires = ["kit[fast]; extra == 'all'", "deep[x]; extra == 'fast'", "absent; extra == 'slow'"]
    printed = workspace.run(
        helper=pin("helper", "1.5", requires=["kit[all,unknown]", "unpinned[x]"]),
        unpinned='unpinned ; sys_platform == "never"',
        kit=pin("kit", requires=requires, extras=["all", "fast", "slow"]),
        deep=pin("deep", requires=["wanted; extra == 'x'", "kit[all]"], extras=["x"]),
        wanted=pin("wanted"),
        absent=f"absent==1.0 --hash=sha256:{'0' * 64}",
    )
    assert all(f"'{name}-1.0.dist-info'" in printed for name in ("kit", "deep", "wanted"))


def test_a_lock_that_lacks_a_dependency(workspace):
    assert 'my-extra requires helper, which the "cpu" lock does not pin' in workspace.error(
        helper=""
    )


def test_under_bzlmod_a_repository_is_named_for_its_wheel_and_a_lock_has_any_size(module):
    many = "\n".join(f"unused{n}==1.0 --hash=sha256:{'0' * 64}" for n in range(1100))
    assert "'helper-1.0.dist-info'" in module.run(many=many)
    message = module.error(helper=f"helper==1.0 --hash=sha256:{'0' * 64}")
    assert re.search(r"wheels[~+]helper-1\.0\b", message)
    assert "pytorch_wheel_" not in message


def test_a_wheel_declares_no_targets_for_extras_that_nobody_asks_for(workspace):
    def declared(version, extras):
        requires = [f"torch[x]; extra == '{extra}'" for extra in extras]
        pin = write_wheel(workspace.wheels, "helper", version, requires=requires, extras=extras)
        options = workspace.write(helper=pin)

        def query(expression):
            return workspace.bazel.run("query", *options, expression).stdout.split()

        # Not by `siblings`, which takes the root packages of all repositories for one.
        (wheel,) = query("kind(wheel_library, deps(@pytorch//pkg:helper))")
        return query(wheel.partition(":")[0] + ":all")

    assert declared("1.6", [f"extra{n}" for n in range(30)]) == declared("1.7", []) != []


def test_a_long_chain_of_requirements_is_followed_or_refused(workspace, module):
    def chain(workspace, version, extras):
        """Each extra of one wheel requires the next."""
        requires = [f"helper[{b}]; extra == '{a}'" for a, b in itertools.pairwise(extras)]
        requires += [f"helper[{extras[0]}]", f"wanted; extra == '{extras[-1]}'"]
        files = {"helper.py": ""}
        pin = write_wheel(
            workspace.wheels, "helper", version, files, requires=requires, extras=extras
        )
        return {"helper": pin, "wanted": write_wheel(workspace.wheels, "wanted", "1.0")}

    in_order = chain(workspace, "1.8", [f"a{n}" for n in range(50)])
    assert "'wanted-1.0.dist-info'" in workspace.run(**in_order)
    back_and_forth = [f"{letter}{n}" for n in range(15) for letter in "az"]
    assert "'wanted-1.0.dist-info'" in module.run(**chain(module, "0.9", back_and_forth))
    if workspace is not module:
        refused = chain(workspace, "1.9", back_and_forth)
        assert "through too long a chain" in workspace.error(**refused)


def test_under_bzlmod_a_chain_of_wheels_has_any_length_and_may_be_a_cycle(module):
    names = ["helper", *(f"{letter}{n}" for n in range(12) for letter in "za")]
    pins = {
        name: write_wheel(module.wheels, name, "0.3", {f"{name}.py": ""}, requires=[needed])
        for name, needed in itertools.pairwise([*names, "helper"])
    }
    printed = module.run(absent=f"absent==1.0 --hash=sha256:{'0' * 64}", **pins)
    assert all(f"'{name}-0.3.dist-info'" in printed for name in names)
    assert 'z11 requires a11, which the "cpu" lock' in module.error(**pins | {"a11": ""})


def test_a_pylock(module):
    packages = "".join(
        f'[[packages]]\nname = "{name.replace("_", "-")}"\n[[packages.wheels]]\n'
        f'path = "wheels/{name}-{version}-py3-none-any.whl"\nhashes.sha256 = "{digest}"\n'
        for name, version, digest in re.findall(r"(\w+)==(\S+) \S+:(\w+)", str(module.pins))
    )
    header = 'lock-version = "1.0"\ncreated-by = "a test"\n'
    (module.folder / "pylock.toml").write_text(header + packages)
    assert "'helper-1.0.dist-info'" in module.run(arguments='locks = {"cpu": "//:pylock.toml"}')


def test_a_change_to_an_included_file_is_seen(workspace):
    for version in ("1.3", "1.4"):
        pin = write_wheel(workspace.wheels, "helper", version, {"helper.py": ""})
        (workspace.folder / "included.txt").write_text(pin)
        assert f"'helper-{version}.dist-info'" in workspace.run(helper="-r included.txt")


def test_one_command_makes_a_missing_lock_and_a_test_sees_it_go_stale(module):
    locks = 'torch_locks(name = "locks", src = "wanted.in", locks = {"cpu": "made.txt"})\n'
    settings = {"arguments": 'locks = {"cpu": "//:made.txt"}', "build": locks + PROGRAM}
    sources = "--no-index\n--find-links wheels\n"
    (module.folder / "wanted.in").write_text(sources + "torch===2.13.0\nmy-extra\n")
    assert "made.txt does not exist. Correct `locks`, or make it" in module.error(**settings)
    # The sandbox would hide a checkout in /tmp.
    options = [*module.write(**settings), f"--sandbox_add_mount_pair={CHECKOUT}"]
    module.bazel.succeed("run", *options, "//:locks.update")
    module.bazel.succeed("test", *options, "--test_output=errors", "//:locks_test")
    assert "'helper-1.0.dist-info'" in module.run(**settings)
    (module.folder / "wanted.in").write_text(sources + "torch>2.13\n")
    message = module.bazel.fail("test", *options, "--test_output=errors", "//:locks_test")
    assert (
        "made.txt is stale: it does not satisfy torch>2.13.\nRun: bazel run //:locks.update"
        in message
    )


def test_a_wrong_hash(workspace):
    message = workspace.error(helper=f"helper==1.0 --hash=sha256:{'0' * 64}")
    assert "The wheel of helper 1.0 for Python 3.11 on x86_64 does not have the hash" in message


def test_a_wheel_for_another_python(workspace):
    pin = write_wheel(workspace.wheels, "helper", "2.0", {}, "cp39-cp39-manylinux1_x86_64")
    message = workspace.error(helper=pin)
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


def with_their_torch(workspace, version):
    """As pip.parse lays it out."""
    site = f"torch_{version}/site-packages"
    files = [f"{site}/torch/__init__.py", f"{site}/torch-{version}.dist-info/METADATA"]
    for name in files:
        (workspace.folder / name).parent.mkdir(parents=True)
        (workspace.folder / name).write_text("raise ImportError('theirs')")
    library = (
        f'py_library(name = "theirs", srcs = {files[:1]}, data = {files[1:]}, imports = ["{site}"])'
    )
    return library + "\n" + PROGRAM.replace("deps = [", 'deps = [":theirs", ')


def test_a_second_torch(workspace):
    message = workspace.error(build=with_their_torch(workspace, "2.12.0"))
    assert re.search(r"depends on a second torch.*That is 2\.12\.0, and ours is 2\.13\.0", message)


def test_the_same_torch_from_another_hub_is_ours(workspace):
    assert "'torch-2.13.0.dist-info'" in workspace.run(build=with_their_torch(workspace, "2.13.0"))


def test_a_dependency_with_a_native_module_for_another_python(workspace):
    module = "theirs/site-packages/fast.cpython-312-x86_64-linux-gnu.so"
    (workspace.folder / module).parent.mkdir(parents=True)
    (workspace.folder / module).touch()
    build = f'py_library(name = "library", data = ["{module}"])\n'
    message = workspace.error(build=build + PROGRAM.replace("@pytorch//pkg:my_extra", ":library"))
    assert f"{module}, which is built for another Python than ours (3.11)" in message


def test_the_default_locks_with_another_python(workspace):
    message = workspace.error(arguments='python_version = "3.12"')
    assert "The default locks hold wheels for Python 3.11, and this is Python 3.12" in message


def test_an_interpreter_of_the_users_own(workspace, own_python):
    arguments = f'interpreter = "{own_python}", {LOCKS}'
    printed = workspace.run(arguments=arguments)
    assert str(own_python.parents[1]) in printed


def test_a_module_names_files_of_its_other_repositories(module, own_python, tmp_path):
    # Bazel 7 misreads non-ASCII letters in MODULE.bazel.
    (tmp_path / "own").symlink_to(own_python.parents[1])
    (own_python.parents[1] / "REPO.bazel").touch()
    (own_python.parents[1] / "BUILD.bazel").write_text(
        'alias(name = "acme", actual = ":is_looked_for", visibility = ["//visibility:public"])'
    )
    more = (
        'local = use_repo_rule("@bazel_tools//tools/build_defs/repo:local.bzl",'
        ' "local_repository")\n'
        f'local(name = "own", path = "{tmp_path}/own")\n'
    )
    label = f'"@own//:bin/{own_python.name}"'
    message = module.error(arguments=f"interpreter = {label}", more=more)
    assert f"as `interpreter_target = {label}`" in message
    arguments = f'interpreter_target = {label}, accelerators = {{"acme": "@own//:acme"}}, {LOCKS}'
    assert str(own_python.parents[1]) in module.run(arguments=arguments, more=more)
    flag = "--@rules_pytorch//rules/config:accelerator=acme"
    message = module.bazel.fail("build", flag, "@pytorch//:accelerator")
    assert "own//:acme, but that target does not provide ToolchainInfo" in message


@pytest.mark.parametrize("toolkit", ["cuda_toolkit", "rocm_toolkit"])
def test_a_module_names_a_toolkit(module, toolkit):
    message = module.error(arguments=f'{toolkit} = "/no/toolkit", {LOCKS}')
    assert f"`{toolkit}` or PYTORCH_{toolkit.upper()} names /no/toolkit" in message


def test_a_module_that_configures_twice(module):
    assert "calls pytorch.configure more than once" in module.error(more="pytorch.configure()")


def test_a_whole_environment(workspace, own_python):
    option = f"--repo_env=PYTORCH_PYTHON={own_python}"
    site = own_python.parents[1] / "lib" / own_python.name / "site-packages"
    site.mkdir(exist_ok=True)
    assert "has no torch" in workspace.error(option, arguments="environment = 'overruled'")
    for wheel in workspace.wheels.glob("*any.whl"):
        shutil.unpack_archive(wheel, site, "zip")
    (site / "torch" / "version.py").write_text("__version__ = '2.13.0'")
    assert "has no C++ headers" in workspace.error(option, arguments="environment = 'overruled'")
    # As a distribution has them.
    (own_python.parents[1] / "include" / "ATen").mkdir()
    (own_python.parents[1] / "include" / "ATen" / "dlpack.h").touch()
    printed = workspace.run(option, arguments="environment = 'overruled'")
    assert str(own_python.parents[1]) in printed


def test_a_python_without_a_shared_libpython(workspace, own_python, tmp_path):
    prefix = tmp_path / "static"
    shutil.copytree(own_python.parents[1], prefix, True, shutil.ignore_patterns("libpython*"))
    message = workspace.error(arguments=f'environment = "{prefix}/bin/{own_python.name}"')
    assert "has no shared libpython" in message
    assert "--enable-shared" in message
