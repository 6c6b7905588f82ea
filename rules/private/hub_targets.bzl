"""The targets of @pytorch."""

load("@rules_cc//cc:defs.bzl", "cc_library")
load("@rules_python//python:defs.bzl", "py_library")
load(":flags.bzl", "FlagInfo")
load(":libtorch.bzl", "INCLUDE_FOLDERS", "LINKED_LIBRARIES", "libtorch", "pybind11_headers")

_PUBLIC = ["//visibility:public"]
_PYTHON_HEADERS = Label("@pytorch_python//:headers")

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
    return select({"@pytorch//:is_" + name: choice for name, choice in choices.items()} | {"//conditions:default": default})

def _environment_targets(environment):
    library_folder = environment["torch_folder"] + "/lib"
    cc_library(
        name = "libtorch",
        hdrs = native.glob(["environment/torch/include/**"]),
        includes = ["environment/" + folder for folder in INCLUDE_FOLDERS],
        linkopts = ["'-L{}'".format(library_folder), "'-Wl,-rpath,{}'".format(library_folder)] +
                   ["-l" + name for name in LINKED_LIBRARIES[environment["accelerator"]]],
        visibility = _PUBLIC,
    )
    cc_library(
        name = "pybind11",
        hdrs = native.glob(["environment/torch/include/pybind11/**"]),
        includes = ["environment/" + INCLUDE_FOLDERS[0]],
        deps = [_PYTHON_HEADERS],
        visibility = _PUBLIC,
    )
    cc_library(
        name = "dlpack",
        hdrs = ["environment/dlpack/dlpack.h"],
        strip_include_prefix = "environment",
        visibility = _PUBLIC,
    )

def _lock_targets(locks):
    for accelerator in locks:
        native.config_setting(
            name = "is_" + accelerator,
            flag_values = {Label("//rules/config:accelerator"): accelerator},
            visibility = _PUBLIC,
        )
    libtorch(
        name = "libtorch",
        wheel = ":torch",
        libraries = _by_accelerator({name: LINKED_LIBRARIES.get(name, LINKED_LIBRARIES["cpu"]) for name in locks}, LINKED_LIBRARIES["cpu"]),
        visibility = _PUBLIC,
    )
    pybind11_headers(name = "pybind11", wheel = ":torch", visibility = _PUBLIC)
    native.alias(name = "dlpack", actual = Label("@pytorch_dlpack//:dlpack"), visibility = _PUBLIC)

# buildifier: disable=unused-variable
def root_targets(name, locks, environment):
    """Declares the targets of the root package.

    Args:
      name: unused.
      locks: {accelerator: {distribution: slot}}.
      environment: what probe_environment.py found, or None.
    """
    native.alias(name = "torch", actual = "//pkg:torch", visibility = _PUBLIC)
    native.alias(name = "python_headers", actual = _PYTHON_HEADERS, visibility = _PUBLIC)
    if environment:
        _environment_targets(environment)
    else:
        _lock_targets(locks)

def _locked_package(distribution, locks):
    pinned = {accelerator: slots[distribution] for accelerator, slots in locks.items() if distribution in slots}
    _unavailable(
        name = distribution + ".unavailable",
        message = ("No lock pins {} for the accelerator \"{{accelerator}}\" (only for: {}). " +
                   "Give pytorch_repositories `locks` with an entry \"{{accelerator}}\" that pins it, " +
                   "or an `environment`.").format(distribution, ", ".join(pinned)),
        tags = ["manual"],
    )
    native.alias(
        name = distribution,
        actual = _by_accelerator(
            {accelerator: "@{}//:{}".format(slot, accelerator) for accelerator, slot in pinned.items()},
            distribution + ".unavailable",
        ),
        visibility = _PUBLIC,
    )

# buildifier: disable=unused-variable
def package_targets(name, locks, environment):
    """Declares a target for each distribution.

    Args:
      name: unused.
      locks: {accelerator: {distribution: slot}}.
      environment: what probe_environment.py found, or None.
    """
    if environment:
        distributions = environment["distributions"]
    else:
        distributions = {distribution: None for slots in locks.values() for distribution in slots}
    for distribution in distributions:
        if environment:
            # The whole environment is on the import path.
            py_library(name = distribution, visibility = _PUBLIC)
        else:
            _locked_package(distribution, locks)
        if "-" in distribution:
            native.alias(name = distribution.replace("-", "_"), actual = distribution, visibility = _PUBLIC)
