"""The targets of @pytorch."""

load("@pytorch_settings//:settings.bzl", "STACKS")
load("@rules_cc//cc:defs.bzl", "cc_library")
load("@rules_python//python:defs.bzl", "py_library")
load("//rules/private/cc:libtorch.bzl", "cxx_runtime", "libtorch", "pybind11_headers")
load("//rules/private/cc:wheel_code.bzl", "wheel_code_targets")
load("//rules/private/common:flags.bzl", "FlagInfo")
load("//rules/private/common:stacks.bzl", "DEFAULT_STACK", "accelerator_of", "by_stack", "lock_key")
load("//rules/private/toolchain:cuda.bzl", "CUDA_LIBRARIES", "cuda_library", "cuda_toolkit")
load("//rules/private/toolchain:rocm.bzl", "rocm_toolkit")
load(":wheel_library.bzl", "installed_wheel")

_PUBLIC = ["//visibility:public"]
_PYTHON_HEADERS = Label("@pytorch_python//:headers")
_NVCC_WHEELS = ["nvidia-cuda-cccl", "nvidia-cuda-crt", "nvidia-cuda-nvcc", "nvidia-nvvm"]

def _unavailable_impl(ctx):
    fail(ctx.attr.message.replace("{accelerator}", ctx.attr._accelerator[FlagInfo].value))

_unavailable = rule(
    implementation = _unavailable_impl,
    attrs = {
        "message": attr.string(),
        "_accelerator": attr.label(default = "//rules/config:accelerator"),
    },
)

def _by_accelerator(choices, default):
    conditions = {Label("//rules/config:is_" + name): choice for name, choice in choices.items()}
    return select(conditions | {"//conditions:default": default})

def _only_cuda(label):
    return _by_accelerator({"cuda": label}, None)

def _environment_targets(environment):
    installed_wheel(
        name = "installed_torch",
        srcs = native.glob(["environment/site-packages/**"], exclude = ["**/__pycache__/**"]),
        distribution = "torch",
        site = environment["site"],
        version = environment["torch_version"],
    )
    cc_library(
        name = "dlpack",
        hdrs = ["environment/dlpack/dlpack.h"],
        strip_include_prefix = "environment",
        visibility = _PUBLIC,
    )

# buildifier: disable=unused-variable
def root_targets(name, hub):
    """Declares the targets of the root package.

    Args:
      name: unused.
      hub: what hub.bzl found. Its `locks` are {lock_key: {distribution: repository}}.
    """
    native.alias(name = "torch", actual = "//pkg:torch", visibility = _PUBLIC)
    native.alias(name = "python_headers", actual = _PYTHON_HEADERS, visibility = _PUBLIC)
    if hub.environment:
        _environment_targets(hub.environment)
    else:
        native.alias(name = "dlpack", actual = Label("@pytorch_dlpack//:dlpack"), visibility = _PUBLIC)
    environment = hub.environment or {}
    libtorch(
        name = "libtorch",
        library_folder = environment.get("library_folder"),
        wheel = ":installed_torch" if environment else ":torch",
        visibility = _PUBLIC,
    )
    cxx_runtime(name = "cxx_runtime", folder = environment.get("cxx_runtime_folder"), visibility = _PUBLIC)
    pybind11_headers(name = "pybind11", torch = ":libtorch", visibility = _PUBLIC)
    installed = {name: ":installed_torch" for name in environment.get("distributions", [])}
    wheel_code_targets(installed | {name: "//pkg:" + name for repositories in hub.locks.values() for name in repositories})
    rocm_toolkit(
        name = "rocm_toolkit",
        folder = hub.rocm_toolkit,
        local_files = native.glob(["rocm/**"], allow_empty = True),
        tags = ["manual"],
        visibility = _PUBLIC,
    )
    native.alias(name = "accelerator", actual = Label("//rules/private/toolchain:device_compiler"), visibility = _PUBLIC)

def _nvcc_wheels(hub, stack):
    return [] if hub.cuda_toolkit else ["//pkg:" + each for each in _NVCC_WHEELS if each in hub.locks.get(lock_key(stack, "cuda"), {})]

# buildifier: disable=unused-variable
def cuda_targets(name, hub):
    """Declares the CUDA toolkit, and a target for each of its libraries.

    Args:
      name: unused.
      hub: what hub.bzl found.
    """
    cuda_toolkit(
        name = "toolkit",
        folder = hub.cuda_toolkit,
        local_files = native.glob(["local/**"], allow_empty = True),
        torch = "//:libtorch",
        wheels = by_stack({stack: _nvcc_wheels(hub, stack) for stack in STACKS}, _nvcc_wheels(hub, DEFAULT_STACK)),
        tags = ["manual"],
        visibility = _PUBLIC,
    )
    for library in CUDA_LIBRARIES:
        cuda_library(name = library, toolkit = _only_cuda(":toolkit"), visibility = _PUBLIC)
    cuda_library(name = "cutlass", headers = _only_cuda("@pytorch_cutlass//:cutlass"), toolkit = _only_cuda(":toolkit"), visibility = _PUBLIC)
    cuda_library(name = "driver", stub = _only_cuda("@pytorch_cuda_driver//:stub"), toolkit = _only_cuda(":toolkit"), visibility = _PUBLIC)

def _package_of_stack(distribution, hub, stack):
    """Returns its target's name."""
    name = lock_key(stack, distribution + ".locked")
    locks = {accelerator_of(key): repositories for key, repositories in hub.locks.items() if key == lock_key(stack, accelerator_of(key))}
    pinned = {accelerator: repositories[distribution] for accelerator, repositories in locks.items() if distribution in repositories}
    is_default = stack == DEFAULT_STACK
    _unavailable(
        name = name + ".unavailable",
        message = ("No lock pins {} for the accelerator \"{{accelerator}}\" (only for: {}). " +
                   "Give {} `locks` with an entry \"{{accelerator}}\" that pins it{}.").format(
            distribution,
            ", ".join(pinned),
            "pytorch_repositories" if is_default else "the stack " + stack,
            ", or an `environment`" if is_default else "",
        ),
        tags = ["manual"],
    )
    targets = {accelerator: "{}//:{}".format(repository, lock_key(stack, accelerator)) for accelerator, repository in pinned.items()}
    if "cpu" in targets:
        targets |= {vendor: targets["cpu"] for vendor in hub.vendors if vendor not in locks}
    native.alias(name = name, actual = _by_accelerator(targets, name + ".unavailable"), tags = ["manual"])
    return name

def _locked_package(distribution, hub):
    of_stacks = {stack: _package_of_stack(distribution, hub, stack) for stack in STACKS}
    native.alias(name = distribution, actual = by_stack(of_stacks, _package_of_stack(distribution, hub, DEFAULT_STACK)), visibility = _PUBLIC)

# buildifier: disable=unused-variable
def package_targets(name, hub):
    """Declares a target for each distribution.

    Args:
      name: unused.
      hub: what hub.bzl found.
    """
    if hub.environment:
        # The Python host depends on cloudpickle, and runs without it until it meets a lambda.
        distributions = {name: None for name in ["cloudpickle"] + list(hub.environment["distributions"])}
    else:
        distributions = {distribution: None for repositories in hub.locks.values() for distribution in repositories}
    for distribution in distributions:
        if hub.environment:
            # The whole environment is on the import path.
            py_library(name = distribution, tags = ["pypi_name=" + distribution], visibility = _PUBLIC)
        else:
            _locked_package(distribution, hub)
        if "-" in distribution:
            native.alias(name = distribution.replace("-", "_"), actual = distribution, visibility = _PUBLIC)
