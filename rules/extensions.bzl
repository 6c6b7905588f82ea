"""What a MODULE.bazel file uses."""

load("//rules/private:module_extension.bzl", _pytorch = "pytorch")

pytorch = _pytorch
