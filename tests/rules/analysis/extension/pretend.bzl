"""A GPU build of torch made of empty files, which is enough for analysis."""

# buildifier: disable=bzl-visibility
load("//rules/private/cc:libtorch.bzl", "libtorch")

# buildifier: disable=bzl-visibility
load("//rules/private/pypi:wheel_library.bzl", "installed_wheel")

def empty_files(name, paths):
    native.genrule(name = name, outs = [name + ".files/" + path for path in paths], cmd = "touch $(OUTS)")

# buildifier: disable=function-docstring-args
def pretend_torch(name, version, libraries):
    """Declares a libtorch with more libraries than the CPU one."""
    libraries = ["c10", "torch", "torch_cpu", "torch_python"] + libraries
    paths = ["include/torch/library.h", "utils/hipify/__init__.py"] + ["lib/lib{}.so".format(each) for each in libraries]
    empty_files(name + "_files", ["site-packages/torch/" + path for path in paths])
    installed_wheel(name = name + "_wheel", srcs = [name + "_files"], site = "/site", version = version)
    libtorch(name = name, wheel = name + "_wheel")
