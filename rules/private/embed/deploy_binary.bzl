"""deploy_binary and deploy_test: C++ programs with interpreters in them."""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_binary", "cc_test")
load("//rules/private/common:flags.bzl", "accelerator_transition", "fail_choice")
load("//rules/private/python:python_context.bzl", "CONTEXT_ATTRIBUTES", "PY_DEPS_ATTRIBUTES", "declare_launcher", "python_context")
load(":registration.bzl", "helper_attributes", "registration_library", "write_registration")
load(":variants.bzl", "VARIANTS", "archive_name")

_STOCK_INTERPRETERS = {name: variant.stock for name, variant in VARIANTS.items() if name == variant.accelerator}

def _linked_variants(ctx):
    """Fails unless the program has at most one of each."""
    variants = {archive_name(variant): name for name, variant in VARIANTS.items()}
    inputs = [dep[CcInfo].linking_context.linker_inputs for dep in ctx.attr.cc_deps if CcInfo in dep]
    found = {}
    for linker_input in depset(transitive = inputs).to_list():
        for archive in [library.static_library for library in linker_input.libraries if library.static_library]:
            if archive.basename in variants and found.setdefault(archive.basename, archive) != archive:
                fail(("This program links two payloads named {}: {} and {}. It can have one of each variant. " +
                      "To replace the stock one, name yours in `interpreter`.").format(
                    repr(variants[archive.basename]),
                    found[archive.basename].short_path.rpartition("/")[0],
                    archive.short_path.rpartition("/")[0],
                ))
    return [VARIANTS[variants[archive]] for archive in found]

def _program_context_impl(ctx):
    accelerators = {variant.accelerator: None for variant in _linked_variants(ctx)}.keys()
    context = python_context(ctx, ctx.attr.py_deps, declare_launcher(ctx), accelerators = accelerators)
    literals = ['"{}\\n"'.format(line.replace("\\", "\\\\").replace('"', '\\"')) for line in context.manifest]
    source = write_registration(ctx, "registry.program_manifest =\n      {};".format("\n      ".join(literals)))
    return [DefaultInfo(files = depset([source]), runfiles = context.runfiles)]

_program_context = rule(
    implementation = _program_context_impl,
    attrs = CONTEXT_ATTRIBUTES | PY_DEPS_ATTRIBUTES | {
        "cc_deps": attr.label_list(),
        "torch": attr.label(cfg = accelerator_transition, doc = "Says so if the accelerator has no lock."),
    },
)

def _declare(cc_rule, name, srcs, deps, py_deps, accelerator, interpreter, kwargs):
    torch = None if interpreter else Label("@pytorch//:torch")
    if interpreter and not accelerator and type(interpreter) != "select":
        label = native.package_relative_label(interpreter)
        accelerator = {variant.stock: variant.accelerator for variant in VARIANTS.values()}.get(label)
    if accelerator and not interpreter and accelerator not in _STOCK_INTERPRETERS:
        fail_choice("accelerator", accelerator, _STOCK_INTERPRETERS)
    interpreter = interpreter or _STOCK_INTERPRETERS.get(accelerator, Label("//interpreter:embedded"))

    helper = helper_attributes(kwargs) | {"visibility": ["//visibility:private"]}
    _program_context(
        name = name + "_context",
        accelerator = accelerator,
        cc_deps = deps + [name + "_interpreter"],
        py_deps = py_deps,
        torch = torch,
        **helper
    )
    native.alias(name = name + "_interpreter", actual = interpreter, **helper)
    registration_library(
        name = name + "_linked",
        source = name + "_context",
        data = [name + "_context"],
        deps = [name + "_interpreter", Label("//interpreter:runtime")],
        **helper
    )
    cc_rule(
        name = name,
        srcs = srcs,
        deps = deps + [name + "_linked"],
        **(kwargs | {
            # First, so that a -std of the user's own wins.
            "cxxopts": ["$(CXX17_OR_LATER)"] + kwargs.get("cxxopts", []),
            "toolchains": kwargs.get("toolchains", []) + [Label("//rules/private/toolchain:cxx17_or_later")],
        })
    )

def deploy_binary(name, srcs, deps = [], py_deps = [], accelerator = None, interpreter = None, **kwargs):
    """A cc_binary that links the runtime and an interpreter, and compiles as C++17 or later.

    Args:
      name: the program's name.
      srcs: its C++ sources.
      deps: C++ libraries.
      py_deps: Python libraries that its interpreters can import. torch and numpy always are.
      accelerator: "cpu", "cuda" or "rocm". By default it follows the flag.
      interpreter: an `embedded_interpreter`, in place of the stock one for `accelerator`.
      **kwargs: cc_binary's other attributes.
    """
    _declare(cc_binary, name, srcs, deps, py_deps, accelerator, interpreter, kwargs)

def deploy_test(name, srcs, deps = [], py_deps = [], accelerator = None, interpreter = None, **kwargs):
    """`deploy_binary` as a cc_test.

    Args:
      name: the test's name.
      srcs: its C++ sources.
      deps: C++ libraries.
      py_deps: Python libraries that its interpreters can import. torch and numpy always are.
      accelerator: "cpu", "cuda" or "rocm". By default it follows the flag.
      interpreter: an `embedded_interpreter`, in place of the stock one for `accelerator`.
      **kwargs: cc_test's other attributes.
    """
    _declare(cc_test, name, srcs, deps, py_deps, accelerator, interpreter, {"testonly": True} | kwargs)
