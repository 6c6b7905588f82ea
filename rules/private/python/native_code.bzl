"""Finds the extensions, and other compiled files, among the dependencies of Python libraries."""

load("//rules/private/cc:providers.bzl", "TorchExtensionInfo")
load("//rules/private/pypi:wheel_library.bzl", "WheelInfo")

NativeCodeInfo = provider(
    "The native code that a Python library depends on.",
    fields = {
        "compiled": "depset of File: what C++ rules and extensions build.",
        "extensions": "depset of struct: the `label`, `modules` and `problem` of each torch_extension, and some of its attributes.",
        "ops": "depset of struct: the `name`, `extension` label and `is_on` of each op in a torch_op_set.",
    },
)

_EDGES = ["data", "deps", "ops", "py_deps", "srcs"]

def _extension(target, attributes):
    return struct(
        cpu_isa = attributes.cpu_isa,
        import_root = attributes.import_root,
        label = target.label,
        modules = tuple(target[TorchExtensionInfo].modules.items()),
        problem = target[TorchExtensionInfo].problem,
        py_limited_api = attributes.py_limited_api,
        stubs = tuple(target[TorchExtensionInfo].stubs.items()),
        system_libraries = tuple(attributes.system_libraries),
        torch_stable_abi = attributes.torch_stable_abi,
    )

def _ops(target, attributes):
    built = target[TorchExtensionInfo].modules.values()
    return [
        struct(extension = op.label, is_on = any([file in built for file in op[TorchExtensionInfo].modules.values()]), name = name)
        for op, name in attributes.ops.items()
    ]

def merged_native_code(targets, compiled = depset(), extensions = [], ops = []):
    infos = [target[NativeCodeInfo] for target in targets if type(target) == "Target" and NativeCodeInfo in target]
    return NativeCodeInfo(
        compiled = depset(transitive = [compiled] + [info.compiled for info in infos]),
        extensions = depset(extensions, transitive = [info.extensions for info in infos]),
        ops = depset(ops, transitive = [info.ops for info in infos]),
    )

def _native_code_aspect_impl(target, ctx):
    if WheelInfo in target:
        return []
    attributes = ctx.rule.attr
    edges = [getattr(attributes, name, None) for name in _EDGES]
    has_modules = TorchExtensionInfo in target
    return [merged_native_code(
        [each for edge in edges if type(edge) in ("dict", "list") for each in edge],
        compiled = target[DefaultInfo].files if has_modules or ctx.rule.kind.startswith("cc_") else depset(),
        extensions = [_extension(target, attributes)] if has_modules and hasattr(attributes, "torch_stable_abi") else [],
        ops = _ops(target, attributes) if has_modules and hasattr(attributes, "ops") else [],
    )]

native_code_aspect = aspect(implementation = _native_code_aspect_impl, attr_aspects = _EDGES)
