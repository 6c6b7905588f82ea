"""deploy_binary and deploy_test: C++ programs with interpreters in them."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_test")
load(":flags.bzl", "fail_choice")
load(":python_context.bzl", "CONTEXT_ATTRIBUTES", "PY_DEPS_ATTRIBUTES", "python_context")
load(":registration.bzl", "helper_attributes", "registration_library", "write_registration")

_STOCK_INTERPRETERS = {
    "cpu": Label("//interpreter:embedded_cpu"),
    "cuda": Label("//interpreter:embedded_cuda"),
}

def _program_context_impl(ctx):
    context = python_context(ctx, ctx.attr.py_deps, ctx.actions.declare_file(ctx.label.name + ".python"))
    literals = ['"{}\\n"'.format(line.replace("\\", "\\\\").replace('"', '\\"')) for line in context.manifest]
    source = write_registration(ctx, "registry.program_manifest =\n      {};".format("\n      ".join(literals)))
    return [DefaultInfo(files = depset([source]), runfiles = context.runfiles)]

_program_context = rule(
    implementation = _program_context_impl,
    attrs = CONTEXT_ATTRIBUTES | PY_DEPS_ATTRIBUTES,
)

def _declare(cc_rule, name, srcs, deps, py_deps, accelerator, interpreter, kwargs):
    if interpreter and not accelerator and type(interpreter) != "select":
        label = native.package_relative_label(interpreter)
        accelerator = {stock: each for each, stock in _STOCK_INTERPRETERS.items()}.get(label)
    if accelerator and not interpreter and accelerator not in _STOCK_INTERPRETERS:
        fail_choice("accelerator", accelerator, _STOCK_INTERPRETERS)
    interpreter = interpreter or _STOCK_INTERPRETERS.get(accelerator, Label("//interpreter:embedded"))

    helper = helper_attributes(kwargs) | {"visibility": ["//visibility:private"]}
    _program_context(name = name + "_context", py_deps = py_deps, accelerator = accelerator, **helper)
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
            "toolchains": kwargs.get("toolchains", []) + [Label("//rules/private:cxx17_or_later")],
        })
    )

def deploy_binary(name, srcs, deps = [], py_deps = [], accelerator = None, interpreter = None, **kwargs):
    """A cc_binary that links the runtime and an interpreter, and compiles as C++17 or later.

    Args:
      name: the program's name.
      srcs: its C++ sources.
      deps: C++ libraries.
      py_deps: Python libraries that its interpreters can import. torch and numpy always are.
      accelerator: "cpu" or "cuda". By default it follows the flag.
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
      accelerator: "cpu" or "cuda". By default it follows the flag.
      interpreter: an `embedded_interpreter`, in place of the stock one for `accelerator`.
      **kwargs: cc_test's other attributes.
    """
    _declare(cc_test, name, srcs, deps, py_deps, accelerator, interpreter, {"testonly": True} | kwargs)
