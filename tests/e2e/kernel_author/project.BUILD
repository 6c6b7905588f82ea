load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_import")
load("@rules_python//python:defs.bzl", "py_library")
load("@rules_pytorch//rules:defs.bzl", "torch_compile_commands", "torch_extension", "torch_wheel")

cc_binary(
    name = "libthousands.so",
    srcs = ["sums/thousands.c"],
    linkshared = True,
)

cc_import(
    name = "thousands",
    shared_library = "libthousands.so",
)

torch_extension(
    name = "sums",
    # do not sort
    srcs = [
        "sums/ones.cc",
        "sums/tens.cc",
        "sums/module.cc",
    ],
    module = "my_ops.sums",
    unity = 8,
    deps = [":thousands"],
)

torch_compile_commands(
    name = "compile_commands",
    targets = [":sums"],
)

py_library(
    name = "library",
    srcs = ["my_ops/__init__.py"],
    deps = [":sums"],
)

torch_wheel(
    name = "wheel",
    distribution = "my-ops",
    scripts = {"total": "my_ops:main"},
    version = "1.0",
    deps = [":library"],
)

[
    torch_wheel(
        name = mode,
        debug_symbols = mode,
        distribution = "my-ops",
        version = "1.0",
        deps = [":library"],
    )
    for mode in [
        "drop",
        "keep",
        "separate",
    ]
]

[
    torch_extension(
        name = name,
        srcs = [name + ".cc"],
        module = "bound." + name,
        stubs = True,
        deps = [library],
    )
    for name, library in {
        "by_nanobind": "@pytorch//:nanobind",
        "by_pybind11": "@pytorch//:numpy_headers",
    }.items()
]

torch_wheel(
    name = "bindings_wheel",
    distribution = "bound",
    requires = ["numpy"],
    version = "1.0",
    deps = [
        ":by_nanobind",
        ":by_pybind11",
    ],
)
