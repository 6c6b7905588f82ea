"""torch_extension, torch_library and torch_precompiled_header."""

load("//rules/private/common:supported.bzl", "only_where_supported")
load(":extension.bzl", _torch_extension = "torch_extension")
load(":library.bzl", _torch_library = "torch_library")
load(":per_file_copts.bzl", "declare_probes")
load(":precompiled_header.bzl", _torch_precompiled_header = "torch_precompiled_header")
load(":variants.bzl", "ACCELERATOR")

_LIBTORCH = Label("@pytorch//:libtorch")

def _three_way(openmp):
    if openmp not in (None, True, False):
        fail("openmp is {}. Give True, False or None.".format(repr(openmp)))
    return {None: "auto", True: "on", False: "off"}[openmp]

def torch_extension(name, srcs, module = None, variants = None, openmp = None, **kwargs):
    """A native Python module: pybind11 bindings, TORCH_LIBRARY operators, or both.

    It is a Python library. See docs/kernels/extensions.md.

    Args:
      name: the target's name.
      srcs: C, C++, assembly (.S), CUDA (.cu) and HIP (.hip) sources, private headers, and
        generated folders of them.
      module: its absolute name; by default the package's path and `name`. With `{variant}` in it,
        each variant is a module of its own. Without, only the best one is built.
      variants: those that it supports. By default, what `srcs` and `deps` allow.
      openmp: whether to compile with OpenMP. By default it does, with torch's own libgomp. With
        clang it is off, since True loads libomp as a second runtime. `at::parallel_for` needs it.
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
        variants = variants,
        **only_where_supported(kwargs)
    )

def torch_library(name, srcs = [], variants = None, openmp = None, uses_torch = True, **kwargs):
    """C++ and device code that extensions and programs share.

    Each variant of an extension links the same variant of this, also through plain C++ libraries.
    A C++ program gets the best. It is linked statically and whole, so a library of operators belongs
    in only one module of a process.

    Args:
      name: the target's name.
      srcs: C, C++, assembly (.S), CUDA (.cu) and HIP (.hip) sources, private headers, and
        generated folders of them.
      variants: those that it supports. By default, what `srcs` allow.
      openmp: as for `torch_extension`.
      uses_torch: False for kernels that need neither torch's headers nor its libraries.
      **kwargs: the attributes above, and common ones.
    """
    _torch_library(
        name = name,
        srcs = srcs,
        accelerator = ACCELERATOR,
        libtorch = _LIBTORCH if uses_torch else None,
        openmp = _three_way(openmp),
        per_file_copts = declare_probes(name, srcs, only_where_supported(kwargs)),
        variants = variants,
        **only_where_supported(kwargs)
    )

def torch_precompiled_header(name, headers = ["torch/extension.h"], openmp = None, **kwargs):
    """Headers that are compiled once, for every target that names this as `precompiled_header`.

    `cpu_isa`, `openmp`, `py_limited_api` and `torch_stable_abi` must agree with its users', which
    inherit its `copts` and `defines`. Put any flag that changes torch's headers here. gcc's
    precompiled header is about 800 MB, and is not reproducible.

    Args:
      name: the target's name.
      headers: what to include before each C++ source, spelled as in an #include.
      openmp: as for its users.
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
