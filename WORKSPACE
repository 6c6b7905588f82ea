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

load("//rules:repositories.bzl", "pytorch_repositories", "rules_pytorch_dependencies")

rules_pytorch_dependencies()

pytorch_repositories(
    accelerators = {"acme": "@acme//:accelerator"},
    # For the wheels of torch-deploy, which need no torch.
    stacks = {
        "py312": {"python_version": "3.12"},
        "py313": {"python_version": "3.13"},
        "py314": {"python_version": "3.14"},
    },
)

load("//third_party:development.bzl", "development_repositories")

development_repositories()
