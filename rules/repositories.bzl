"""What a WORKSPACE file loads."""

load(
    "//rules/private:repositories.bzl",
    _pytorch_repositories = "pytorch_repositories",
    _rules_pytorch_dependencies = "rules_pytorch_dependencies",
)
load("//rules/private/pypi:pypi_archive.bzl", _pypi_archive = "pypi_archive")

pypi_archive = _pypi_archive
pytorch_repositories = _pytorch_repositories
rules_pytorch_dependencies = _rules_pytorch_dependencies
