"""torch_extension, torch_library and torch_precompiled_header."""

load("//rules/private/common:arguments.bzl", "known_bool")
load("//rules/private/common:supported.bzl", "only_where_supported")
load(":extension.bzl", _torch_extension = "torch_extension")
load(":library.bzl", _torch_library = "torch_library")
load(":per_file_copts.bzl", "declare_probes")
load(":precompiled_header.bzl", _torch_precompiled_header = "torch_precompiled_header")
load(":stubs.bzl", "stub_tools")
load(":variants.bzl", "ACCELERATOR")

_LIBTORCH = Label("@pytorch//:libtorch")

def _three_way(openmp):
    if openmp not in (None, True, False):
        fail("openmp is {}. Give True, False or None.".format(repr(openmp)))
    return {None: "auto", True: "on", False: "off"}[openmp]

def torch_extension(name, srcs, module = None, variants = None, openmp = None, stubs = False, **kwargs):
    """A native Python module: pybind11 bindings, TORCH_LIBRARY operators, or both.

    It is a Python library. See docs/kernels/extensions.md.

    Args:
      name: the target's name.
      srcs: C, C++, assembly (.S), CUDA (.cu) and HIP (.hip) sources, private headers, and
        generated folders of them.
      module: the name that Python imports it by. The default is the Bazel package's path followed by `name`.
        If it contains `{variant}`, each variant is built as a module of its own. Otherwise only one is
        built: the accelerator's if the target has one, or else the CPU's.
      variants: the accelerators that it can be built for, such as ["cpu", "cuda"]. By default they
        follow from `srcs` and `deps`.
      openmp: whether to compile with OpenMP, without which `at::parallel_for` runs on one thread. With GCC
        it is on by default, and uses torch's own libgomp. With clang it is off by default, because
        clang's libomp would be a second OpenMP runtime in the process.
      stubs: writes a `.pyi` beside the module, for editors and type checkers. The build imports
        the module to do so, so use a `select` to turn it off for another processor.
      **kwargs: the attributes above, and common ones.
    """
    _torch_extension(
        name = name,
        srcs = srcs,
        accelerator = ACCELERATOR,
        libtorch = _LIBTORCH,
        module = module,
        openmp = _three_way(openmp),
        per_file_copts = declare_probes(name, srcs, only_where_supported(kwargs)),
        stubs = stubs,
        variants = variants,
        **(stub_tools(stubs) | only_where_supported(kwargs))
    )

def torch_library(name, srcs = [], variants = None, openmp = None, uses_torch = True, **kwargs):
    """C++ and device code that extensions and programs share.

    Each variant of an extension links the same variant of this, also through plain C++ libraries.
    A C++ program gets the accelerator's variant if there is one. The library is linked statically and
    whole, so one that registers operators must be in only one module of a process.

    Args:
      name: the target's name.
      srcs: C, C++, assembly (.S), CUDA (.cu) and HIP (.hip) sources, private headers, and
        generated folders of them.
      variants: the accelerators that it can be built for, such as ["cpu", "cuda"]. By default they
        follow from `srcs`.
      openmp: as for `torch_extension`.
      uses_torch: False for kernels that need neither torch's headers nor its libraries.
      **kwargs: the attributes above, and common ones.
    """
    _torch_library(
        name = name,
        srcs = srcs,
        accelerator = ACCELERATOR,
        libtorch = _LIBTORCH if known_bool("uses_torch", uses_torch) else None,
        openmp = _three_way(openmp),
        per_file_copts = declare_probes(name, srcs, only_where_supported(kwargs)),
        variants = variants,
        **only_where_supported(kwargs)
    )

def torch_precompiled_header(name, headers = ["torch/extension.h"], openmp = None, **kwargs):
    """Headers that are compiled once, for every target that names this as `precompiled_header`.

    `cpu_isa`, `openmp`, `py_limited_api` and `torch_stable_abi` must be the same here as in the targets that
    use it. Those inherit its `copts` and `defines`. Put any flag that changes torch's headers here. gcc's
    precompiled header is about 800 MB, and is not reproducible.

    Args:
      name: the target's name.
      headers: what to include before each C++ source, spelled as in an #include.
      openmp: as for `torch_extension`.
      **kwargs: the attributes above, and common ones.
    """
    _torch_precompiled_header(
        name = name,
        accelerator = ACCELERATOR,
        headers = headers,
        libtorch = _LIBTORCH,
        openmp = _three_way(openmp),
        **only_where_supported(kwargs)
    )
