"""The rules among other machines, toolchains and modules."""

import re

import pytest

from tests.e2e import rulesets
from tests.e2e.second_bazel import CHECKOUT, OFFLINE, major_version
from tests.e2e.tiny_workspace import LOCKS, PROGRAM, TinyWorkspace

EVERY_RULE = """
load("@rules_pytorch//rules:defs.bzl", "deploy_binary", "deploy_bundle", "torch_compile_commands",
    "torch_doctor", "torch_extension", "torch_library", "torch_op_set", "torch_pytest",
    "torch_wheel")
torch_library(name = "library", srcs = ["a.cu"], deps = ["@pytorch//cuda:cublas"])
torch_extension(name = "extension", srcs = ["a.cc"], deps = [":library"])
torch_op_set(name = "ops", ops = {"one": ":extension"})
torch_compile_commands(name = "commands", targets = [":ops"])
torch_doctor(name = "doctor")
torch_pytest(name = "test", srcs = ["main.py"], target_compatible_with = ["@platforms//os:linux"])
torch_wheel(name = "wheel", distribution = "a", version = "1", deps = [":ops"])
torch_locks(name = "locks", src = "lock.txt", locks = {"cpu": "made.txt"})
embedded_interpreter(name = "embedded", suffix = "cpu")
deploy_binary(name = "server", srcs = ["a.cc"], accelerator = "cpu")
deploy_bundle(name = "bundle", binary = ":server")
py_library(name = "theirs", deps = ["@pytorch//pkg:my_extra"])
genrule(name = "unrelated", outs = ["unrelated.txt"], cmd = "touch $@")
"""
WORKERS = """
load("@rules_pytorch//rules:defs.bzl", "torch_accelerator", "torch_library")
LINUX = ["@platforms//cpu:x86_64", "@platforms//os:linux"]
constraint_setting(name = "software")
constraint_value(name = "has_nvcc", constraint_setting = ":software")
platform(name = "plain_worker", constraint_values = LINUX)
platform(name = "cuda_worker", constraint_values = LINUX + [":has_nvcc"])
platform(name = "gpu", constraint_values = LINUX + ["@rules_pytorch//rules/platforms:cuda"])
torch_accelerator(name = "nvcc", kind = "nvcc", compiler_path = "/own/nvcc", suffixes = [".cu"])
toolchain(
    name = "own",
    exec_compatible_with = [":has_nvcc"],
    target_settings = ["@rules_pytorch//rules/config:is_cuda"],
    toolchain = ":nvcc",
    toolchain_type = "@rules_pytorch//rules/toolchains:device_compiler_type",
)
torch_library(name = "kernel", srcs = ["a.cu"], uses_torch = False)
"""
PLATFORMS = 'bazel_dep(name = "platforms", version = "1.0.0")\n'


@pytest.fixture(scope="module")
def module(tmp_path_factory, start_bazel):
    return TinyWorkspace(tmp_path_factory.mktemp("module"), start_bazel, bzlmod=True)


@pytest.mark.parametrize("answer", ["os.arch=ppc64le", "os.name=Mac OS X"])
def test_another_kind_of_machine_loads_our_targets_and_skips_them(tmp_path, start_bazel, answer):
    is_module = "Mac" in answer or major_version() >= 9
    workspace = TinyWorkspace(tmp_path, start_bazel, bzlmod=is_module)
    bazel = workspace.bazel
    # The second keeps Bazel's own native code that of Linux.
    bazel.startup = [f"--host_jvm_args=-D{answer}", "--host_jvm_args=-Dblaze.os=Linux"]
    bazel.options = [each for each in bazel.options if "pytorch_tools" not in each]
    workspace.write(build=EVERY_RULE + PROGRAM, more=PLATFORMS * is_module)
    assert "//:server" in bazel.succeed("query", "//...")
    bazel.succeed("build", "//...")
    assert [path.name for path in workspace.folder.glob("bazel-bin/*")] == ["unrelated.txt"]
    for target in ("//:main", "//:theirs"):
        assert re.search(r"didn't satisfy.*:needs_linux_x86_64", bazel.fail("build", target))
    assert not list(bazel.output_base.glob("external/*/prefix"))
    bazel.run("shutdown")


def test_a_platform_chooses_the_accelerator_and_a_toolchain_the_worker(module):
    options = module.write(build=WORKERS, more=PLATFORMS + 'register_toolchains("//:own")')
    options += ["--platforms=//:gpu", "--extra_execution_platforms=//:cuda_worker,//:plain_worker"]
    printed = module.bazel.succeed("aquery", *options, "mnemonic(CudaCompile, //:kernel)")
    assert "/own/nvcc" in printed
    assert re.search(r"Execution platform: \S*//:cuda_worker", printed)


def test_a_dependency_does_not_choose_for_the_root_module(module):
    theirs = module.folder / "theirs"
    theirs.mkdir()
    (theirs / "MODULE.bazel").write_text(
        'module(name = "theirs")\nbazel_dep(name = "rules_pytorch")\n'
        'pytorch = use_extension("@rules_pytorch//rules:extensions.bzl", "pytorch")\n'
        'pytorch.configure(python_version = "3.13")\n'
    )
    more = (
        'bazel_dep(name = "theirs")\nlocal_path_override(module_name = "theirs", path = "theirs")'
    )
    assert "/python3.11/" in module.run(more=more)
    root = module.folder / "MODULE.bazel"
    root.write_text(root.read_text().replace(f"pytorch.configure({LOCKS})", ""))
    message = module.bazel.fail("build", "--nobuild", "//:main")
    assert 'The module "theirs" calls pytorch.configure(python_version = "3.13")' in message


def test_the_smoke_module(tmp_path, start_bazel):
    options = [*rulesets.for_bzlmod(tmp_path), *OFFLINE[1:], "--symlink_prefix=/"]
    bazel = start_bazel(CHECKOUT / "tests/e2e/smoke", options + rulesets.REAL_OPTIONS)
    lent = ["pytorch_python", "pytorch_tools", *bazel.wheel_repositories()]
    bazel.options += bazel.borrow(*lent, prefix=rulesets.EXTENSION_PREFIX)
    # downstream_test compiles the runtime already.
    bazel.succeed("build", "--nobuild", "//...")
    mount = f"--sandbox_add_mount_pair={CHECKOUT}"  # The sandbox would hide a checkout in /tmp.
    assert "1 test passes" in bazel.succeed("test", mount, "//:extension_test")
