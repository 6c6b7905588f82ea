"""What a MODULE.bazel file uses."""

load("//rules/private/repos:extension.bzl", _pytorch = "pytorch")

pytorch = _pytorch
