workspace(name = "rules_pytorch")

# Stand-ins, so that Bazel itself downloads nothing. See third_party/offline/README.md.
[
    local_repository(
        name = name,
        path = "third_party/offline/" + name,
    )
    for name in [
        "bazel_skylib",
        "rules_cc",
        "rules_license",
        "rules_python",
    ]
]

load("//rules:repositories.bzl", "pypi_archive", "pytorch_repositories", "rules_pytorch_dependencies")

rules_pytorch_dependencies()

# A vendor's repository, for the tests of torch_accelerator.
local_repository(
    name = "acme",
    path = "tests/extension/acme",
)

pytorch_repositories(accelerators = {"acme": "@acme//:accelerator"})

load("//third_party:development.bzl", "development_repositories")

development_repositories()

pypi_archive(
    name = "torch_scatter",
    build_file = "//examples/torch_scatter:torch_scatter.BUILD",
    distribution = "torch-scatter",
    patches = ["//examples/torch_scatter:find_rocm_variant.patch"],
    sha256 = "69b3aa435f2424ac6a1bfb6ff702da6eb73b33ca0db38fb26989c74159258e47",
    version = "2.1.2",
)

pypi_archive(
    name = "deepspeed",
    build_file = "//examples/cpu_adam:deepspeed.BUILD",
    distribution = "deepspeed",
    sha256 = "892c3213cfefe6df8692d699eae3ca37714cac87afe7f72d4b89acd1df3af1c0",
    version = "0.18.2",
)
