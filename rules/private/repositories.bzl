"""Declares our repositories, for WORKSPACE and Bzlmod alike."""

load("//rules/private/common:flags.bzl", "BUILT_IN_ACCELERATORS", "fail_choice")
load("//rules/private/common:host_repository.bzl", "host_repository")
load("//rules/private/common:processors.bzl", "PROCESSORS", "lock_names")
load("//rules/private/common:repository_tool.bzl", "python_repository_name")
load("//rules/private/common:settings_repository.bzl", "settings_repository")
load("//rules/private/common:stacks.bzl", "DEFAULT_STACK", "lock_key")
load("//rules/private/pypi:conda.bzl", "conda_repository")
load("//rules/private/pypi:hub.bzl", "DEFAULT_LOCKS", "hub_repository")
load("//rules/private/pypi:tools.bzl", "tools_repository")
load("//rules/private/pypi:wheel_folder.bzl", "wheel_folder_repository")
load("//rules/private/pypi:wheel_names.bzl", "declare_slots")
load("//rules/private/python:python_repository.bzl", "PYTHON_VERSIONS", "python_repository")
load("//rules/private/toolchain:manylinux_repository.bzl", "manylinux_repository", "manylinux_repository_name")

# buildifier: disable=unnamed-macro
def rules_pytorch_dependencies():
    """Declares what loading the rules needs. rules_cc and rules_python are the workspace's own."""
    host_repository(name = "rules_pytorch_host")

def _as_string(label_or_path):
    """A label keeps its meaning in our repository, and "//:x" means the main workspace."""
    text = str(label_or_path or "")
    if text.startswith(":"):
        text = "//" + text
    return "@" + text if text.startswith("//") else text

def _check_stack(name, stack, accelerators):
    if name == DEFAULT_STACK or not name.replace("_", "").replace("-", "").replace(".", "").isalnum():
        fail("{} cannot be a stack's name. Use letters, digits, _, - and dots, and not {}.".format(repr(name), repr(DEFAULT_STACK)))
    if type(stack) != "dict" or sorted({"locks": None} | stack) != ["locks", "python_version"]:
        fail('The stack {} must have `python_version`, and may have `locks`, such as "3.12" and {{"cpu": "//:cpu312.txt"}}.'.format(name))
    if stack["python_version"] not in PYTHON_VERSIONS:
        fail_choice("python_version", stack["python_version"], PYTHON_VERSIONS)
    for key in stack.get("locks", {}):
        if key not in lock_names(accelerators):
            fail_choice("accelerator in `locks`", key, lock_names(accelerators))

# buildifier: disable=unnamed-macro
def pytorch_repositories(python_version = None, locks = None, interpreter = None, environment = None, cuda_toolkit = None, rocm_toolkit = None, accelerators = None, stacks = None, cc_toolchain = None):
    """Declares @pytorch: CPython, torch and the other wheels. Each is fetched on first use.

    Args:
      python_version: the pinned CPython to use, "3.11" (the default) to "3.14".
      locks: requirements files with hashes, by accelerator: `{"cpu": "//:cpu.txt"}`.
        Those for Arm are "cpu-aarch64" and "cuda-aarch64". The default ones hold torch 2.13.0, for Python 3.11.
      interpreter: your own CPython in place of the pinned one, as a label or a path.
        It needs a shared libpython.
      environment: the python of a whole environment, with torch. Only our own small tools are fetched.
        `--repo_env=PYTORCH_PYTHON=PATH` takes its place.
      cuda_toolkit: the folder of a local CUDA toolkit, in place of the nvcc wheels.
        `--repo_env=PYTORCH_CUDA_TOOLKIT=PATH` takes its place.
      rocm_toolkit: the folder that has bin/hipcc. By default ROCM_PATH, /opt/rocm or /usr.
        `--repo_env=PYTORCH_ROCM_TOOLKIT=PATH` takes its place.
      accelerators: `torch_accelerator` targets, by the name that the accelerator flag takes:
        `{"acme": "@acme//:accelerator"}`. Each uses the lock of its name, or else the "cpu" one.
      stacks: more Pythons and torches, by the name that the stack flag and `torch_wheel_matrix` take:
        `{"py312": {"python_version": "3.12", "locks": {"cpu": "//:cpu312.txt"}}}`.
      cc_toolchain: "manylinux_2_28" registers a pinned compiler, whose code runs on glibc 2.28 and later.
        `--repo_env=PYTORCH_CC_TOOLCHAIN=manylinux_2_28` takes its place.
    """
    declare_repositories(python_version, locks, interpreter, environment, cuda_toolkit, rocm_toolkit, accelerators, stacks, cc_toolchain)
    declare_slots()
    native.register_toolchains(str(Label("//rules/toolchains:all")))

# buildifier: disable=unnamed-macro
# buildifier: disable=function-docstring-args
def declare_repositories(python_version = None, locks = None, interpreter = None, environment = None, cuda_toolkit = None, rocm_toolkit = None, accelerators = None, stacks = None, cc_toolchain = None):
    """The part of pytorch_repositories that a module extension can do too."""
    if environment and (locks or interpreter):
        fail("`environment` brings its own Python and packages. Leave out `locks` and `interpreter`.")
    stacks = stacks or {}
    for name, stack in stacks.items():
        _check_stack(name, stack, BUILT_IN_ACCELERATORS + list(accelerators or {}))
    stack_pythons = {name: stack["python_version"] for name, stack in stacks.items()}
    settings_repository(
        name = "pytorch_settings",
        cc_toolchain = cc_toolchain or "",
        is_environment = bool(environment),
        locked = (locks or DEFAULT_LOCKS).keys(),
        locked_in_stacks = [key for stack in stacks.values() for key in stack.get("locks", {})],
        stacks = stack_pythons,
        vendors = {name: _as_string(target) for name, target in (accelerators or {}).items()},
    )
    tools_repository(name = "pytorch_tools")
    python_repository(
        name = "pytorch_python",
        python_version = python_version or "",
        interpreter = _as_string(interpreter),
        environment = _as_string(environment),
    )
    for name, processor in PROCESSORS.items():
        for version in PYTHON_VERSIONS:
            python_repository(name = python_repository_name(version, name), processor = name, python_version = version)
        for runs_on in processor.compilers:
            manylinux_repository(name = manylinux_repository_name(name, runs_on), processor = name, runs_on = runs_on)
    conda_repository(
        name = "pytorch_dlpack",
        lock = Label("//third_party:conda/dlpack.lock"),
        build_file = Label("//third_party:dlpack.BUILD"),
    )
    conda_repository(
        name = "pytorch_cuda_driver",
        lock = Label("//third_party:conda/cuda-driver.lock"),
        build_file = Label("//third_party:cuda_driver.BUILD"),
    )
    wheel_folder_repository(
        name = "pytorch_cutlass",
        lock = Label("//third_party:locks/cutlass.txt"),
        build_file = Label("//third_party:cutlass.BUILD"),
    )
    wheel_folder_repository(
        name = "pytorch_pybind11",
        lock = Label("//third_party:locks/pybind11.txt"),
        build_file = Label("//third_party:pybind11.BUILD"),
    )
    wheel_folder_repository(
        name = "pytorch_coverage",
        lock = Label("//third_party:locks/coverage.txt"),
    )
    wheel_folder_repository(
        name = "pytorch_stubgen",
        lock = Label("//third_party:locks/stubgen.txt"),
    )
    hub_repository(
        name = "pytorch",
        locks = {accelerator: _as_string(lock) for accelerator, lock in (locks or {}).items()},
        environment = _as_string(environment),
        stack_locks = {lock_key(name, accelerator): _as_string(lock) for name, stack in stacks.items() for accelerator, lock in stack.get("locks", {}).items()},
        stack_pythons = stack_pythons,
        cuda_toolkit = cuda_toolkit or "",
        rocm_toolkit = rocm_toolkit or "",
        accelerators = {name: _as_string(target) for name, target in (accelerators or {}).items()},
    )
