"""The targets of @pytorch."""

load("@pytorch_settings//:settings.bzl", "LOCKED_PROCESSORS", "STACKS")
load("@rules_cc//cc:defs.bzl", "cc_library")
load("@rules_python//python:defs.bzl", "py_library")
load("//rules/private/cc:libtorch.bzl", "cxx_runtime", "libtorch", "pybind11_headers")
load("//rules/private/cc:wheel_code.bzl", "wheel_code_targets")
load("//rules/private/common:flags.bzl", "FlagInfo")
load("//rules/private/common:processors.bzl", "PROCESSORS", "by_processor", "lock_name", "processor_of_lock")
load("//rules/private/common:stacks.bzl", "DEFAULT_STACK", "accelerator_of", "by_stack", "lock_key", "stack_of")
load("//rules/private/toolchain:cuda.bzl", "CUDA_LIBRARIES", "cuda_library", "cuda_toolkit", "nvcc_wheels")
load("//rules/private/toolchain:rocm.bzl", "rocm_toolkit")
load(":wheel_library.bzl", "installed_wheel")

_PUBLIC = ["//visibility:public"]
_PYTHON_HEADERS = Label("@pytorch_python//:headers")
_SKIPPED = Label("//rules/private/common:skipped")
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

def _nvcc_of_stack(hub, stack):
    """Declares the wheels of nvcc that run on the platform's processor, and returns that target's name."""
    name = lock_key(stack, "nvcc_wheels")
    wheels = {}
    for processor in [] if hub.cuda_toolkit else PROCESSORS:
        key = lock_key(stack, lock_name("cuda", processor))
        pinned = hub.locks.get(key, {})
        wheels[processor] = ["{}//:{}+files".format(pinned[each], key) for each in _NVCC_WHEELS if each in pinned]
    nvcc_wheels(name = name, wheels = by_processor(wheels, []), tags = ["manual"])
    return name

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
        nvcc = by_stack({stack: _nvcc_of_stack(hub, stack) for stack in STACKS}, _nvcc_of_stack(hub, DEFAULT_STACK)),
        tags = ["manual"],
        visibility = _PUBLIC,
    )
    for library in CUDA_LIBRARIES:
        cuda_library(name = library, toolkit = _only_cuda(":toolkit"), visibility = _PUBLIC)
    cuda_library(name = "cutlass", headers = _only_cuda("@pytorch_cutlass//:cutlass"), toolkit = _only_cuda(":toolkit"), visibility = _PUBLIC)
    cuda_library(name = "driver", stub = _only_cuda("@pytorch_cuda_driver//:stub"), toolkit = _only_cuda(":toolkit"), visibility = _PUBLIC)

def _package_of_processor(distribution, hub, stack, processor):
    """Returns its target's name."""
    name = lock_key(stack, "{}.{}".format(distribution, processor))
    keys = {accelerator_of(key): key for key in hub.locks if stack_of(key) == stack and processor_of_lock(key) == processor}
    pinned = {accelerator: key for accelerator, key in keys.items() if distribution in hub.locks[key]}
    is_default = stack == DEFAULT_STACK
    _unavailable(
        name = name + ".unavailable",
        message = ("No lock pins {} for the accelerator \"{{accelerator}}\" (only for: {}). " +
                   "Give {} `locks` with an entry \"{}\" that pins it{}.").format(
            distribution,
            ", ".join([key.rpartition("~")[2] for key in hub.locks if stack_of(key) == stack and distribution in hub.locks[key]]),
            "pytorch_repositories" if is_default else "the stack " + stack,
            lock_name("{accelerator}", processor),
            ", or an `environment`" if is_default else "",
        ),
        tags = ["manual"],
    )
    targets = {accelerator: "{}//:{}".format(hub.locks[key][distribution], key) for accelerator, key in pinned.items()}
    if "cpu" in targets:
        targets |= {vendor: targets["cpu"] for vendor in hub.vendors if vendor not in keys}
    native.alias(name = name, actual = _by_accelerator(targets, name + ".unavailable"), tags = ["manual"])
    return name

def _package_of_stack(distribution, hub, stack):
    """Returns its target's name."""
    name = lock_key(stack, distribution + ".locked")
    targets = {each: _package_of_processor(distribution, hub, stack, each) for each in PROCESSORS if each in LOCKED_PROCESSORS}
    native.alias(name = name, actual = by_processor(targets, _SKIPPED), tags = ["manual"])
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
