"""torch's C++ headers and libraries, from its wheel."""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common")
load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")
load("//rules/private/pypi:wheel_library.bzl", "WheelInfo", "path_below_site")
load("//rules/private/python:python_runtime.bzl", "PYTHON_ATTRIBUTE", "PythonRuntimeInfo")

LibtorchInfo = provider(
    "The configured torch, as a compiler sees it.",
    fields = {
        "accelerator": "str: what it was built for: cpu, cuda or rocm.",
        "accelerator_link": "CcInfo: the libraries that only a build for that accelerator links.",
        "cpu": "CcInfo: the headers, and the libraries that every build links.",
        "cuda_major": "str: the major version of its CUDA, or empty if its wheels do not tell.",
        "files": "dict: File by its path below site-packages, for all but torch's headers.",
        "links": "dict: the LinkerInput of each shared library, by the same path.",
        "pybind11": "CompilationContext: a folder with torch's pybind11 and nothing else.",
        "python": "PythonRuntimeInfo: the Python that it is for.",
        "python_headers": "CompilationContext: that Python's.",
        "run_time_site": "str: site-packages, absolute or from the root of the runfiles.",
        "version": "list of int: major, minor and patch.",
    },
)

# Not a glob: torch/lib holds test libraries too.
_CPU_LIBRARIES = ["torch", "torch_cpu", "c10"]
_ACCELERATOR_LIBRARIES = {"cuda": ["torch_cuda", "c10_cuda"], "rocm": ["torch_hip", "c10_hip", "amdhip64"]}
_INCLUDE = "torch/include/"
_DEFINES = ["_GLIBCXX_USE_CXX11_ABI=1"]
_ROCM_DEFINES = ["__HIP_PLATFORM_AMD__=1", "USE_ROCM=1", "HIPBLAS_V2"]

def is_shared_library(path):
    return path.endswith(".so") or ".so." in path

def linking(linker_inputs):
    """Returns a CcInfo that links a list of LinkerInput."""
    return CcInfo(linking_context = cc_common.create_linking_context(linker_inputs = depset(linker_inputs)))

def _search_flags(folder):
    return ["-Xlinker", "-rpath", "-Xlinker", folder]

def link_in_place(ctx, file, folder):
    """Returns the LinkerInput of a library that programs load from an absolute folder."""
    return cc_common.create_linker_input(
        owner = ctx.label,
        user_link_flags = [file.path] + _search_flags(folder),
        additional_inputs = depset([file]),
    )

def _link(ctx, features, site, path, file):
    if site.startswith("/"):
        folder = path.rpartition("/")[0]
        return link_in_place(ctx, file, ctx.attr.library_folder if folder == "torch/lib" else site + "/" + folder)

    # Bazel loads libraries through links. These keep the wheels' layout, so $ORIGIN still works.
    library = cc_common.create_library_to_link(
        actions = ctx.actions,
        feature_configuration = features,
        cc_toolchain = find_cc_toolchain(ctx),
        dynamic_library = file,
        dynamic_library_symlink_path = "{}_wheels/{}".format(site.split("/")[1], path),
    )
    return cc_common.create_linker_input(owner = ctx.label, libraries = depset([library]))

def _pybind11(ctx, wheel):
    """In a folder of its own it can come before any other copy, while torch stays a system folder."""
    headers = []
    for path, file in wheel.files.items():
        if path.startswith(_INCLUDE + "pybind11/"):
            headers.append(ctx.actions.declare_file("{}.include/{}".format(ctx.label.name, path[len(_INCLUDE):])))
            ctx.actions.symlink(output = headers[-1], target_file = file)
    folders = depset([header.path.rpartition("/pybind11/")[0] for header in headers])
    return cc_common.create_compilation_context(headers = depset(headers), includes = folders)

def _release_numbers(version):
    major, minor, rest = (version.partition("+")[0] + ".0").split(".")[:3]
    patch = "".join([character if character.isdigit() else " " for character in rest.elems()]).partition(" ")[0]
    return [int(major), int(minor), int(patch or "0")]

def _libtorch_impl(ctx):
    wheel = ctx.attr.wheel[WheelInfo]
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = find_cc_toolchain(ctx))
    files = {
        path_below_site(file): file
        for file in wheel.transitive_files.to_list()
        if path_below_site(file).startswith(("torch/lib/", "torch/utils/hipify/", "nvidia/"))
    }
    links = {
        path: _link(ctx, features, wheel.run_time_site, path, file)
        for path, file in files.items()
        if is_shared_library(path)
    }

    def linked(names):
        paths = ["torch/lib/lib{}.so".format(name) for name in names]
        return linking([links[path] for path in paths if path in links])

    built_for = [name for name, libraries in _ACCELERATOR_LIBRARIES.items() if "torch/lib/lib{}.so".format(libraries[0]) in links]
    accelerator = built_for[0] if built_for else "cpu"
    include = wheel.files[_INCLUDE + "torch/library.h"].path.removesuffix("/torch/library.h")
    headers = cc_common.create_compilation_context(
        headers = depset([file for path, file in wheel.files.items() if path.startswith(_INCLUDE)], transitive = [ctx.attr._supported_compiler[CcInfo].compilation_context.headers]),
        system_includes = depset([include, include + "/torch/csrc/api/include"]),
        defines = depset(_DEFINES + (_ROCM_DEFINES if accelerator == "rocm" else [])),
    )
    info = LibtorchInfo(
        accelerator = accelerator,
        accelerator_link = linked(_ACCELERATOR_LIBRARIES.get(accelerator, [])),
        cpu = CcInfo(compilation_context = headers, linking_context = linked(_CPU_LIBRARIES).linking_context),
        cuda_major = ([path.rpartition(".")[2] for path in links if "/libcudart.so." in path] + [""])[0],
        files = files,
        links = links,
        pybind11 = _pybind11(ctx, wheel),
        python = ctx.attr._python[PythonRuntimeInfo],
        python_headers = ctx.attr._python_headers[CcInfo].compilation_context,
        run_time_site = wheel.run_time_site,
        version = _release_numbers(wheel.version),
    )
    return [
        info,
        cc_common.merge_cc_infos(cc_infos = [CcInfo(compilation_context = info.pybind11), info.cpu, info.accelerator_link]),
        DefaultInfo(runfiles = ctx.runfiles([each.dynamic_library for link in links.values() for each in link.libraries])),
    ]

libtorch = rule(
    implementation = _libtorch_impl,
    attrs = PYTHON_ATTRIBUTE | {
        "library_folder": attr.string(doc = "Where an environment's torch loads its libraries from."),
        "wheel": attr.label(providers = [WheelInfo]),
        "_python_headers": attr.label(default = "@pytorch_python//:headers"),
        "_supported_compiler": attr.label(default = "//rules/private/toolchain:supported_compiler"),
    },
    fragments = ["cpp"],
    toolchains = use_cc_toolchain(),
)

def _cxx_runtime_impl(ctx):
    flags = _search_flags(ctx.attr.folder) if ctx.attr.folder else []
    return [linking([cc_common.create_linker_input(owner = ctx.label, user_link_flags = flags)])]

cxx_runtime = rule(
    implementation = _cxx_runtime_impl,
    doc = "A process has one libstdc++, so a host loads the newer one that a distribution's torch comes with.",
    attrs = {"folder": attr.string()},
)

def _pybind11_headers_impl(ctx):
    torch = ctx.attr.torch[LibtorchInfo]
    return [cc_common.merge_cc_infos(direct_cc_infos = [CcInfo(compilation_context = torch.pybind11)], cc_infos = [CcInfo(compilation_context = torch.python_headers)])]

pybind11_headers = rule(
    implementation = _pybind11_headers_impl,
    attrs = {"torch": attr.label(providers = [LibtorchInfo])},
)
