"""deploy_binary and deploy_test: C++ programs with interpreters in them."""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_binary", "cc_test")
load("//rules/private/common:flags.bzl", "PLATFORM_ACCELERATOR", "fail_choice")
load("//rules/private/common:flavour.bzl", "flavour_transition")
load("//rules/private/common:supported.bzl", "only_where_supported")
load("//rules/private/python:python_context.bzl", "CONTEXT_ATTRIBUTES", "PY_DEPS_ATTRIBUTES", "declare_launcher", "python_context")
load(":for_accelerator.bzl", "for_accelerator", "forward_locations")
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
    context = python_context(ctx, ctx.attr.py_deps, declare_launcher(ctx), accelerators = accelerators, own_torch = ctx.attr.cc_deps)
    literals = ['"{}\\n"'.format(line.replace("\\", "\\\\").replace('"', '\\"')) for line in context.manifest]
    source = write_registration(ctx, "registry.program_manifest =\n      {};".format("\n      ".join(literals)))
    return [DefaultInfo(files = depset([source]), runfiles = context.runfiles)]

_program_context = rule(
    implementation = _program_context_impl,
    attrs = CONTEXT_ATTRIBUTES | PY_DEPS_ATTRIBUTES | {
        "cc_deps": attr.label_list(),
        "torch": attr.label(cfg = flavour_transition, doc = "Says so if the accelerator has no lock."),
    },
)

def _declare(cc_rule, name, srcs, deps, py_deps, accelerator, interpreter, kwargs):
    torch = None if interpreter else Label("@pytorch//:torch")
    stock = {variant.stock: variant.accelerator for variant in VARIANTS.values()}
    if interpreter and type(interpreter) != "select":
        interpreter = native.package_relative_label(interpreter)
        accelerator = accelerator or stock.get(interpreter)
    if accelerator and not interpreter and accelerator not in _STOCK_INTERPRETERS:
        fail_choice("accelerator", accelerator, _STOCK_INTERPRETERS)
    interpreter = interpreter or _STOCK_INTERPRETERS.get(accelerator, Label("//interpreter:embedded"))

    kwargs = only_where_supported(kwargs)
    helper = helper_attributes(kwargs) | {"visibility": ["//visibility:private"]}
    native.alias(name = name + ".interpreter", actual = interpreter, **helper)
    linked = [name + ".interpreter", Label("//interpreter:runtime")]
    if accelerator:
        # An interpreter of the user's own may export libraries that follow the accelerator.
        own = [] if type(interpreter) == "Label" and interpreter in stock else [linked.pop(0)]
        for_accelerator(name + ".deps", accelerator, helper, supplied = linked, deps = deps + own)
        for_accelerator(name + ".data", accelerator, helper, data = kwargs.get("data") or [])
        for_accelerator(name + ".py_deps", accelerator, helper, py_deps = py_deps)
        deps, py_deps = [name + ".deps", name + ".data"], [name + ".py_deps"]
        kwargs |= forward_locations(name + ".location", accelerator, helper, kwargs)
    _program_context(
        name = name + ".context",
        accelerator = accelerator,
        cc_deps = deps + linked,
        platform_accelerator = PLATFORM_ACCELERATOR,
        py_deps = py_deps,
        torch = torch,
        **helper
    )
    registration_library(name = name + ".linked", source = name + ".context", data = [name + ".context"], deps = linked, **helper)
    cc_rule(
        name = name,
        srcs = srcs,
        deps = deps + [name + ".linked"],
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
      accelerator: "cpu", "cuda" or "rocm": what its interpreter, `deps`, `py_deps` and `data` are built
        for. By default it follows the flag, as its own `srcs` and `copts` always do. With this
        set, `args` and `env` can use `$(location)` only outside a `select`.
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
      accelerator: "cpu", "cuda" or "rocm": what its interpreter, `deps`, `py_deps` and `data` are built
        for. By default it follows the flag.
      interpreter: an `embedded_interpreter`, in place of the stock one for `accelerator`.
      **kwargs: cc_test's other attributes.
    """
    _declare(cc_test, name, srcs, deps, py_deps, accelerator, interpreter, {"testonly": True} | kwargs)
