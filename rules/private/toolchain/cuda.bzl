"""The CUDA toolkit, from NVIDIA's wheels or a local folder, and its libraries by label."""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common")
load("//rules/private/cc:libtorch.bzl", "LibtorchInfo", "is_shared_library", "link_in_place", "linking")
load("//rules/private/cc:providers.bzl", "TorchAcceleratorInfo", "TorchLibraryInfo")
load("//rules/private/common:processors.bzl", "lock_name")
load("//rules/private/common:target_processor.bzl", "PROCESSOR_ATTRIBUTE", "target_processor")
load("//rules/private/pypi:wheel_library.bzl", "WheelInfo")
load(":device_compiler.bzl", "device_compiler_providers")

CUDA_LIBRARIES = [
    "cublas",
    "cublasLt",
    "cudart",
    "cudnn",
    "cufft",
    "cufile",
    "cupti",
    "curand",
    "cusolver",
    "cusparse",
    "cusparseLt",
    "nccl",
    "nvJitLink",
    "nvrtc",
]

_LibrariesInfo = provider("The libraries of a CUDA toolkit.", fields = {"libraries": "dict: LinkerInput by name."})

_NvccInfo = provider("The wheels of nvcc.", fields = {"lock": "str: the name of theirs.", "wheels": "list of WheelInfo"})

_NO_NVCC = ("nvcc was not found. Pin nvidia-cuda-nvcc, nvidia-cuda-crt, nvidia-cuda-cccl and nvidia-nvvm " +
            "in the \"{}\" lock (or install them in the environment), or name a local toolkit with " +
            "`cuda_toolkit` or --repo_env=PYTORCH_CUDA_TOOLKIT=PATH.")
_PROGRAMS = ["nvcc", "nvcc.profile", "cudafe++", "fatbinary", "nvlink", "ptxas", "bin2c"]

def _place_in_toolkit(file):
    if "/nvvm/" in file.path:
        return "nvvm/" + file.path.rpartition("/nvvm/")[2]
    if file.dirname.endswith("/bin/crt"):
        return "bin/crt/" + file.basename
    return "bin/" + file.basename if file.basename in _PROGRAMS else None

def _gather_programs(ctx, files):
    """nvcc finds its parts by its own path, but each wheel is a repository of its own."""
    programs = {}
    for file in files:
        place = _place_in_toolkit(file)
        if place and place not in programs:
            programs[place] = ctx.actions.declare_file(ctx.label.name + "/" + place)
            ctx.actions.symlink(output = programs[place], target_file = file)
    return programs

def _headers(files):
    headers = [file for file in files if "/include/" in file.path and "/nvvm/" not in file.path]
    folders = {}
    for header in headers:
        above, _, below = header.path.partition("/include/")
        folders[above + "/include"] = None
        if below.startswith("cccl/"):
            folders[above + "/include/cccl"] = None
    return cc_common.create_compilation_context(headers = depset(headers), system_includes = depset(folders.keys()))

def _library_name(path):
    return path.rpartition("/")[2].removeprefix("lib").partition(".so")[0]

def _nvcc_wheels_impl(ctx):
    return [_NvccInfo(lock = lock_name("cuda", target_processor(ctx)), wheels = [wheel[WheelInfo] for wheel in ctx.attr.wheels])]

nvcc_wheels = rule(
    implementation = _nvcc_wheels_impl,
    doc = "Lets a select() choose the wheels for the execution platform.",
    attrs = PROCESSOR_ATTRIBUTE | {"wheels": attr.label_list(providers = [WheelInfo])},
)

def _cuda_toolkit_impl(ctx):
    torch = ctx.attr.torch[LibtorchInfo]
    nvcc = ctx.attr.nvcc[_NvccInfo] if ctx.attr.nvcc else _NvccInfo(lock = "cuda", wheels = [])
    of_wheels = [file for wheel in nvcc.wheels for path, file in wheel.files.items() if path.startswith("nvidia/")]
    files = ctx.files.local_files + of_wheels + [file for path, file in torch.files.items() if path.startswith("nvidia/")]
    programs = _gather_programs(ctx, files)

    # torch's own copies win, so that a process has one of each library.
    libraries = {
        _library_name(file.path): link_in_place(ctx, file, ctx.attr.folder + "/lib64")
        for file in ctx.files.local_files
        if is_shared_library(file.path) and file.dirname.endswith("/local/lib64")
    } | {_library_name(path): link for path, link in torch.links.items() if path.startswith("nvidia/")}
    runtime = linking([libraries["cudart"]] if "cudart" in libraries else [])
    return [_LibrariesInfo(libraries = libraries)] + device_compiler_providers(
        ctx,
        "nvcc",
        cc_info = CcInfo(compilation_context = _headers(files), linking_context = runtime.linking_context),
        compiler = programs["bin/nvcc"].path if "bin/nvcc" in programs else "",
        cuda_major = torch.cuda_major,
        device_runtime = [file for file in files if file.basename == "libcudadevrt.a"][:1],
        files = depset(programs.values()),
        problem = "" if "bin/nvcc" in programs and "nvvm/bin/cicc" in programs else _NO_NVCC.format(nvcc.lock),
        runfiles = ctx.attr.torch[DefaultInfo].default_runfiles,
        suffixes = [".cu"],
    )

cuda_toolkit = rule(
    implementation = _cuda_toolkit_impl,
    attrs = {
        "folder": attr.string(),
        "local_files": attr.label_list(allow_files = True),
        "torch": attr.label(providers = [LibtorchInfo]),
        "nvcc": attr.label(cfg = "exec", providers = [_NvccInfo]),
    },
)

def _own_part(ctx):
    if ctx.attr.headers:
        return ctx.attr.headers[CcInfo]
    if ctx.file.stub:
        # With no search path, so that a program never loads the stub.
        return linking([cc_common.create_linker_input(owner = ctx.label, user_link_flags = [ctx.file.stub.path], additional_inputs = depset([ctx.file.stub]))])
    libraries = ctx.attr.toolkit[_LibrariesInfo].libraries
    if ctx.label.name not in libraries:
        fail(("Neither torch's wheels nor the CUDA toolkit have lib{}.so. Use a torch that comes with it, " +
              "or name a full toolkit with `cuda_toolkit`.").format(ctx.label.name))
    return linking([libraries[ctx.label.name]])

def _cuda_library_impl(ctx):
    toolkit = ctx.attr.toolkit
    if not toolkit:
        return [CcInfo(), TorchLibraryInfo(accelerated = False, relocatable_objects = depset(), variants = {})]
    own = _own_part(ctx)
    return [
        cc_common.merge_cc_infos(cc_infos = [own, toolkit[TorchAcceleratorInfo].cc_info]),
        DefaultInfo(runfiles = toolkit[TorchAcceleratorInfo].runfiles),
        TorchLibraryInfo(accelerated = True, relocatable_objects = depset(), variants = {"cuda": own}),
    ]

cuda_library = rule(
    implementation = _cuda_library_impl,
    doc = "One of CUDA's libraries. It is empty for other accelerators, and for the CPU variant.",
    attrs = {
        "headers": attr.label(providers = [CcInfo], doc = "For a library that is only headers."),
        "stub": attr.label(allow_single_file = True, doc = "For one that comes with the GPU's driver."),
        "toolkit": attr.label(providers = [_LibrariesInfo]),
    },
)
