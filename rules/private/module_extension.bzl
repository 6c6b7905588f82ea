"""The module extension: pytorch_repositories, for Bzlmod."""

load(":repositories.bzl", "declare_repositories", "rules_pytorch_dependencies")

def _program(tag, name):
    """A string cannot name another repository: only a label attribute knows the module's names."""
    text, target = getattr(tag, name), getattr(tag, name + "_target")
    if text and target:
        fail("pytorch.configure has both `{0}` and `{0}_target`. Keep one.".format(name))
    if text.startswith("@") and not text[1:].startswith(("@", "//")):
        fail("pytorch.configure takes a file of another repository as `{}_target = {}`.".format(name, repr(text)))
    return target or text

def _arguments(tag):
    same = ["accelerators", "cc_toolchain", "cuda_toolkit", "locks", "python_version", "rocm_toolkit"]
    return {name: getattr(tag, name) for name in same} | {name: _program(tag, name) for name in ("environment", "interpreter")}

def _root_arguments(modules):
    """A build has one Python and one torch, so only the root module chooses them."""
    for module in modules:
        if len(module.tags.configure) > 1:
            fail("The module {} calls pytorch.configure more than once. Keep one call.".format(repr(module.name)))
        for tag in module.tags.configure:
            if module.is_root:
                return _arguments(tag)
            chosen = ["{} = {}".format(name, repr(value)) for name, value in _arguments(tag).items() if value]
            if chosen:
                fail(("The module {} calls pytorch.configure({}), but only the root module chooses Python and torch. " +
                      "Call pytorch.configure in your own MODULE.bazel: with those arguments, with others, " +
                      "or with none for the defaults.").format(repr(module.name), ", ".join(chosen)))
    return {}

def _root_stacks(modules):
    """Those of other modules are for their own releases."""
    stacks = {}
    for tag in [tag for module in modules if module.is_root for tag in module.tags.stack]:
        if tag.name in stacks:
            fail("pytorch.stack declares {} twice. Keep one.".format(repr(tag.name)))
        stacks[tag.name] = {"locks": tag.locks, "python_version": tag.python_version}
    return stacks

def _pytorch_impl(module_ctx):
    rules_pytorch_dependencies()
    declare_repositories(stacks = _root_stacks(module_ctx.modules), **_root_arguments(module_ctx.modules))

    # Keeps our repositories out of MODULE.bazel.lock.
    return module_ctx.extension_metadata(reproducible = True)

_configure = tag_class(
    doc = "Chooses Python and torch, with the arguments of `pytorch_repositories`.",
    attrs = {
        "accelerators": attr.string_keyed_label_dict(doc = "`torch_accelerator` targets, by the name that the accelerator flag takes."),
        "cc_toolchain": attr.string(doc = "\"manylinux_2_28\" registers a pinned compiler, whose code runs on glibc 2.28 and later."),
        "cuda_toolkit": attr.string(doc = "The folder of a local CUDA toolkit, in place of the nvcc wheels."),
        "environment": attr.string(doc = "The python of a whole environment, with torch: a path, or a label of the root module."),
        "environment_target": attr.label(doc = "Like `environment`, but a label, which may be in any repository."),
        "interpreter": attr.string(doc = "Your own CPython, with a shared libpython: a path, or a label of the root module."),
        "interpreter_target": attr.label(doc = "Like `interpreter`, but a label, which may be in any repository."),
        "locks": attr.string_keyed_label_dict(doc = "Requirements files with hashes, by accelerator. Those for Arm are \"cpu-aarch64\" and \"cuda-aarch64\"."),
        "python_version": attr.string(doc = "The pinned CPython to use, \"3.11\" (the default) to \"3.14\"."),
        "rocm_toolkit": attr.string(doc = "The folder that has bin/hipcc."),
    },
)

_stack = tag_class(
    doc = "Declares one more Python and torch, for the stack flag and `torch_wheel_matrix`.",
    attrs = {
        "locks": attr.string_keyed_label_dict(doc = "Requirements files with hashes, by accelerator. A stack without locks can build only targets that need no wheel."),
        "name": attr.string(mandatory = True, doc = "Its name, for the `stack` flag and for `torch_wheel_matrix`."),
        "python_version": attr.string(mandatory = True, doc = "The pinned CPython to use, \"3.11\" to \"3.14\"."),
    },
)

pytorch = module_extension(
    implementation = _pytorch_impl,
    doc = "Declares @pytorch. Only the root module's `configure` takes effect. If a dependency calls `configure` with arguments, the root module must call it too.",
    tag_classes = {"configure": _configure, "stack": _stack},
)
