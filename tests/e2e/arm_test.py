"""Building for Arm from a user's workspace, with torches of empty files. Nothing is compiled."""

import json
import re
from pathlib import Path

import pytest

from tests.e2e.tiny_wheels import write_wheel
from tests.e2e.tiny_workspace import LOCKS, TinyWorkspace

BUILD = """
load("@rules_pytorch//rules:defs.bzl", "deploy_binary", "torch_extension", "torch_wheel")
load("@rules_pytorch//rules:defs.bzl", "torch_wheel_matrix")

torch_py_binary(name = "main", srcs = ["main.py"], deps = ["@pytorch//pkg:my_extra"])
torch_extension(name = "ops", srcs = ["ops.cc", "kernel.cu"], module = "ops_{variant}")
torch_wheel(name = "wheel", distribution = "ops", version = "1+{flavour}", deps = ["ops"])
torch_wheel_matrix(name = "release", wheel = "wheel", platforms = [
    "@rules_pytorch//rules/platforms:linux_aarch64",
    "@rules_pytorch//rules/platforms:linux_aarch64_cuda",
    "@platforms//host",
])
deploy_binary(name = "server", srcs = ["server.cc"])

torch_extension(name = "stubs", srcs = ["ops.cc"], stubs = True, tags = ["manual"])
torch_extension(name = "some_stubs", srcs = ["ops.cc"], tags = ["manual"], stubs = select({
    "@rules_pytorch//rules/platforms:is_x86_64": True, "//conditions:default": False,
}))
torch_extension(name = "avx2", srcs = ["ops.cc"], cpu_isa = "avx2", tags = ["manual"])
torch_extension(name = "native", srcs = ["ops.cc"], cpu_isa = "native", tags = ["manual"])
torch_wheel(
    name = "wrong_tag", distribution = "ops", version = "1", deps = ["ops"],
    platform_tag = "linux_x86_64", tags = ["manual"],
)
"""
ARM = "--platforms=@rules_pytorch//rules/platforms:linux_aarch64"
# Its lines have the hashes for both processors, as those of uv have.
ALL_LOCKS = (
    f"locks = {dict.fromkeys(['cpu', 'cuda', 'cpu-aarch64', 'cuda-aarch64'], '//:lock.txt')}"
)
LIBRARIES = ["c10", "c10_cuda", "torch", "torch_cpu", "torch_cuda", "torch_python"]


def for_both(folder, name, version, paths):
    """Each wheel's files hold its processor's name."""
    x86_64, aarch64 = (
        write_wheel(folder, name, version, dict.fromkeys(paths, each), f"py3-none-linux_{each}")
        for each in ("x86_64", "aarch64")
    )
    return f"{x86_64} {aarch64.split()[1]}"


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, start_bazel):
    made = TinyWorkspace(tmp_path_factory.mktemp("arm"), start_bazel, bzlmod=True)
    torch = [*(f"torch/lib/lib{name}.so" for name in LIBRARIES), "torch/include/torch/library.h"]
    made.pins["torch"] = for_both(made.wheels, "torch", "2.13.0", torch)
    nvcc = ["nvidia/cu13/bin/nvcc", "nvidia/cu13/nvvm/bin/cicc"]
    made.pins["nvcc"] = for_both(made.wheels, "nvidia_cuda_nvcc", "13.0.88", nvcc)
    needs = ["only_arm; platform_machine == 'aarch64'"]
    made.pins["helper"] = write_wheel(made.wheels, "helper", "2", {"helper.py": ""}, requires=needs)
    only_arm = write_wheel(made.wheels, "only_arm", "1", {"only_arm.py": ""})
    made.pins["only_arm"] = only_arm.replace(" ", " ; platform_machine == 'aarch64' ")
    borrowed = ["pytorch_dlpack", "pytorch_manylinux_aarch64_cross", "pytorch_python_3_11_aarch64"]
    made.bazel.options += made.bazel.borrow(*borrowed, "pytorch_stubgen", prefix=made.prefix)
    yield made
    made.bazel.remove()


def options(workspace, locks=ALL_LOCKS):
    return workspace.write(locks, BUILD, more='bazel_dep(name = "platforms")')


def actions(workspace, target, platform):
    command = ["aquery", *options(workspace), platform, "--output=jsonproto", f"deps({target})"]
    return json.loads(workspace.bazel.run(*command).stdout)["actions"]


def test_a_matrix_has_a_wheel_for_each_platform(workspace):
    printed = workspace.bazel.succeed("cquery", *options(workspace), "--output=files", "//:release")
    assert sorted(Path(line).name for line in printed.splitlines() if line.endswith(".whl")) == [
        "ops-1+cpu-cp311-cp311-linux_x86_64.whl",
        "ops-1+cpu-cp311-cp311-manylinux_2_28_aarch64.whl",
        "ops-1+cuda-cp311-cp311-manylinux_2_28_aarch64.whl",
    ]


def test_wheels_are_for_the_target_and_tools_for_this_machine(workspace):
    commands = [each.get("arguments") for each in actions(workspace, "//:wheel", f"{ARM}_cuda")]
    steps = [each for each in commands if each and each[0].endswith("/python3.11")]
    assert {Path(step[0]).parts[1] for step in steps} == {f"{workspace.prefix}pytorch_python"}
    (nvcc,) = (step for step in steps if "-ccbin" in step)
    assert nvcc[nvcc.index("-ccbin") + 1].endswith("/aarch64-conda-linux-gnu-gcc")

    def contents(name):
        found = workspace.bazel.output_base.glob(f"external/*/site-packages/**/{name}")
        return {path.relative_to(workspace.bazel.output_base): path.read_text() for path in found}

    assert set(contents("nvcc").values()) == {"x86_64"}
    (link,) = (step for step in steps if any("ops_cuda.cpython-311-aarch64" in w for w in step))
    linked = {text for path, text in contents("libtorch_python.so").items() if str(path) in link}
    assert linked == {"aarch64"}


@pytest.mark.parametrize(("platform", "expected"), [([ARM], True), ([], False)])
def test_markers_are_compared_with_the_targets_processor(workspace, platform, expected):
    printed = workspace.bazel.succeed("cquery", *options(workspace), *platform, "deps(//:main)")
    assert ("only_arm.py" in printed) == expected


@pytest.mark.parametrize(("platform", "expected"), [([ARM], False), ([], True)])
def test_a_select_turns_stubs_off_for_arm(workspace, platform, expected):
    command = ["cquery", *options(workspace), *platform, "--output=files", "//:some_stubs"]
    assert ("some_stubs.pyi" in workspace.bazel.succeed(*command)) == expected


@pytest.mark.parametrize(
    ("macro", "others", "argument"),
    [
        ("torch_library", "", "uses_torch"),
        ("torch_pytest", "srcs = [],", "requires_gpu"),
        ("embedded_interpreter", "suffix = 'cuda',", "legacy"),
    ],
)
def test_a_select_that_a_macro_cannot_follow_is_refused(workspace, macro, others, argument):
    build = f"""load("@rules_pytorch//rules:defs.bzl", macro = "{macro}")
macro(name = "it", {others} {argument} = select({{"//conditions:default": False}}))"""
    printed = workspace.bazel.fail("query", *workspace.write(ALL_LOCKS, build), "//:it")
    assert f"`{argument}` cannot be a `select`" in printed


def test_a_server_embeds_the_python_for_arm(workspace):
    words = [" ".join(each.get("arguments", [])) for each in actions(workspace, "//:server", ARM)]
    assert any("-m aarch64linux" in each for each in words)
    assert any("pytorch_python_3_11_aarch64/prefix/include" in each for each in words)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("avx2", 'cpu_isa is "avx2", which is not for aarch64. Choose one of: baseline.'),
        ("native", 'cpu_isa is "native", which is not for aarch64'),
        ("stubs", 'Write stubs = select({"@rules_pytorch//rules/platforms:is_x86_64": True'),
        ("wrong_tag", "platform_tag is linux_x86_64, but the wheel is built for aarch64"),
    ],
)
def test_bad_input_names_the_cause(workspace, target, message):
    assert message in workspace.bazel.fail("build", "--nobuild", *options(workspace), ARM, target)


def test_a_lock_that_is_missing_is_named(workspace):
    build = ["build", "--nobuild", *options(workspace, 'locks = {"cpu-aarch64": "//:lock.txt"}')]
    workspace.bazel.succeed(*build, ARM, "//:wheel")
    assert 'with an entry "cuda-aarch64"' in workspace.bazel.fail(*build, f"{ARM}_cuda", "//:wheel")


def test_with_no_lock_for_arm_our_targets_are_skipped(workspace):
    build = ["build", *options(workspace, LOCKS), ARM]
    workspace.bazel.succeed(*build, "//:all", "--", "-//:release")
    reason = r"didn't satisfy.*:needs_locks_for_its_processor"
    assert re.search(reason, workspace.bazel.fail(*build, "//:wheel"))
