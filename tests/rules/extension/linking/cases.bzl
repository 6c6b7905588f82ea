"""The modules of linking_test.py. None includes a header of torch."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_import", "cc_library")
load("//rules:defs.bzl", "torch_extension", "torch_library")
load("//tests/rules/extension:helpers.bzl", "link_steps")

_MANUAL = {"tags": ["manual"]}
_GRAD_MODE = "namespace c10 { struct GradMode { static bool is_enabled(); }; }", "c10::GradMode::is_enabled()"
_COUNTER = "inline int& count() { static int n; return n; }", "++count()"

def _code(declare, value):
    return ["-DDECLARE=" + declare.replace(" ", "/**/"), "-DVALUE=" + value]

def _module(name, declare, value, srcs = [], **kwargs):
    torch_extension(name = name, srcs = ["module.cc"] + srcs, hdrs = ["module.c"], copts = _code(declare, value), **(kwargs | _MANUAL))

def _plain(name, declare, value, rule = cc_library, **kwargs):
    copts = ["'{}'".format(each) for each in _code(declare, value)]
    rule(name = name, srcs = ["call.cc"], copts = copts, **(kwargs | _MANUAL))

def _through(name, library, **kwargs):
    _module(name, 'extern "C" int call()', "call()", deps = [library], **kwargs)

def _refused():
    _module("device_call", "int launch(float)", "launch(1)", srcs = ["launch.cu"], module = "device_call_{variant}")
    _module("forgotten", "namespace ops { int helper(int); }", "ops::helper(1)")
    _module("no_cufft", 'extern "C" int cufftDestroy(int)', "cufftDestroy(0)", variants = ["cpu", "cuda"], module = "no_cufft_{variant}")
    torch_library(name = "future_gpu", srcs = ["launch.cu"], cuda_archs = ["12.1"], uses_torch = False, **_MANUAL)
    _module("left_out", "int launch(float)", "launch(1)", deps = [":future_gpu"], variants = ["cpu", "cuda"], module = "left_out_{variant}")
    torch_extension(name = "empty", srcs = ["call.cc"], copts = _code("", "1"), **_MANUAL)

    _plain("grad_mode", *_GRAD_MODE)
    _through("unstable", ":grad_mode", torch_stable_abi = "2.10")
    _plain("libshared.so", rule = cc_binary, linkshared = True, *_GRAD_MODE)
    cc_import(name = "shared_grad_mode", shared_library = "libshared.so", **_MANUAL)
    _through("unstable_shared", ":shared_grad_mode", torch_stable_abi = "2.10")
    _plain("since_2_10", 'extern "C" int torch_get_num_threads(unsigned*)', "torch_get_num_threads(0)")
    _through("too_new", ":since_2_10", torch_stable_abi = "2.9")
    _plain("not_limited", 'extern "C" int PyRun_SimpleStringFlags(const char*, void*)', "PyRun_SimpleStringFlags(0,0)")
    _through("unlimited", ":not_limited", py_limited_api = "3.11")
    return ["device_call", "empty", "forgotten", "left_out", "no_cufft", "too_new", "unlimited", "unstable", "unstable_shared"]

def _linked():
    _through("new_enough", ":since_2_10", torch_stable_abi = "2.10")
    _module("from_the_program", "int later()", "later()", linkopts = ["-Wl,--warn-unresolved-symbols"])
    return ["from_the_program", "new_enough"]

def cases(name):
    """Declares the links that the test runs as NAME, and the modules that it imports.

    Args:
      name: that of a link_steps.
    """
    link_steps(name = name, targets = _refused() + _linked(), **_MANUAL)

    cc_library(name = "plain_operator", srcs = ["operator.c"], **_MANUAL)
    cc_library(name = "unused", srcs = ["unused.c"], **_MANUAL)
    torch_extension(name = "kept", srcs = [], deps = [":plain_operator", ":unused"], **_MANUAL)
    _plain("counter", *_COUNTER)
    for each in ("first", "second"):
        _module(each, *_COUNTER)
        _through(each + "_plain", ":counter")
    torch_extension(name = "split", srcs = ["module.c"], copts = ["-DA -DB=2 '-DVALUE=A + B + sizeof \"a b\"'"], **_MANUAL)
