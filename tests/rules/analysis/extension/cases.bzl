"""The targets that analysis_test.py looks at. Nothing here is compiled."""

load("@rules_cc//cc:defs.bzl", "cc_library")
load("//rules:defs.bzl", "torch_accelerator", "torch_extension", "torch_op_set", "torch_precompiled_header")

# buildifier: disable=bzl-visibility
load("//rules/private/cc:extension.bzl", extension_rule = "torch_extension")

# buildifier: disable=bzl-visibility
load("//rules/private/cc:library.bzl", library_rule = "torch_library")

# buildifier: disable=bzl-visibility
load("//rules/private/cc:per_file_copts.bzl", "declare_probes")

# buildifier: disable=bzl-visibility
load("//rules/private/toolchain:cuda.bzl", "cuda_toolkit")

# buildifier: disable=bzl-visibility
load("//rules/private/toolchain:rocm.bzl", "rocm_toolkit")
load("//tests/rules/extension:helpers.bzl", "analysed")
load("//tests/rules/extension/generated:folder.bzl", "generated_folder")
load(":pretend.bzl", "empty_files", "pretend_torch")

_MANUAL = {"tags": ["manual"]}
_CUDA = {"accelerator": "cuda", "libtorch": ":cuda_torch", "module": "pkg.m_{variant}", "srcs": ["a.cpp", "a.cu", "b.hip"], "toolkit": "cuda"}
_ROCM = _CUDA | {"accelerator": "rocm", "hdrs": ["include/a.cuh"], "hip_copts": ["-DHIP_ONLY"], "includes": ["include"], "libtorch": ":rocm_torch", "toolkit": "rocm"}
_LIKE_SETUP_PY = _CUDA | {"libtorch": ":newer_cuda_torch", "module": "m", "srcs": ["a.cpp", "a.cu"]}

_SPLIT = _CUDA | {"split_cuda_archs": True}
_MANY = ["op{}.cpp".format(number) for number in range(40)]

# name: (attributes, flags)
_EXTENSIONS = {
    "absolute_name": ({"module": "tests.other._C"}, {}),
    "archs_cuda": (_CUDA | {"cuda_archs": ["8.0", "9.0a", "10.0f"]}, {"cuda_archs": "7.5;9.0+PTX;sm_100"}),
    "archs_none": (_CUDA | {"cuda_archs": ["9.0a"]}, {"cuda_archs": "8.0"}),
    "archs_none_for_cpu": (_CUDA | {"cuda_archs": ["9.0a"]}, {"cuda_archs": "8.0", "variants": "cpu"}),
    "archs_of_library": (_CUDA | {"deps": [":hopper"]}, {"cuda_archs": "8.0;9.0"}),
    "archs_of_library_differ": (_CUDA | {"deps": [":hopper", ":kernels"]}, {"cuda_archs": "8.0;9.0"}),
    "archs_of_library_none": (_CUDA | {"deps": [":hopper"]}, {"cuda_archs": "8.0"}),
    "archs_rocm": (_ROCM | {"rocm_archs": ["gfx942:xnack-", "gfx950"]}, {"rocm_archs": "gfx90a;gfx942"}),
    "avx512": ({}, {"cpu_isa": "avx512"}),
    "bad_cuda_arch": (_CUDA, {"cuda_archs": "8.0,ampere2"}),
    "bad_copts": ({"copts": ["-DA -DB='2"]}, {}),
    "bad_define": ({"defines": ["A B=2"]}, {}),
    "bad_include": ({"includes": ["../../../../.."]}, {}),
    "bad_isa": ({"cpu_isa": "sse9"}, {}),
    "bad_memory": ({"compile_memory": {"a.cpp": "8"}}, {}),
    "bad_memory_source": ({"compile_memory": {"b.cpp": "8GB"}}, {}),
    "bad_module": ({"module": "pkg.my-ops"}, {}),
    "bad_rocm_arch": (_ROCM, {"rocm_archs": "sm_90"}),
    "bad_source": ({"srcs": ["a.f90"]}, {}),
    "bad_stable_abi": ({"torch_stable_abi": "2.99"}, {}),
    "bad_unity": ({"unity": -1}, {}),
    "bad_unity_exclude": ({"unity": 2, "unity_exclude": ["b.cpp"]}, {}),
    "bad_variant": ({"variants": ["gpu"]}, {}),
    "best_only": (_CUDA | {"module": "pkg.best"}, {}),
    "cuda_archs": (_CUDA, {"cuda_archs": "8.0; 9.0a,sm_90 8.6+PTX;compute_120 10.0f;Turing;8.0"}),
    "cuda_default": (_CUDA | {"copts": ["-DHOST_ONLY"], "cuda_copts": ["-lineinfo"]}, {}),
    "cuda_copts_for_a_shell": (_CUDA | {"cuda_copts": ["-Xptxas=-v;true"]}, {}),
    "cuda_on_cpu_torch": (_CUDA | {"libtorch": "@pytorch//:libtorch"}, {}),
    "cuda_only": ({"srcs": ["a.cu"]}, {}),
    "default": ({"srcs": ["a.cpp", "sub/a.cpp"]}, {}),
    "heavy": (_CUDA | {"compile_memory": {"heavy.cu": "12GB"}, "cuda_copts": ["--threads", "4"], "srcs": ["a.c", "a.cpp", "a.cu", "heavy.cu"]}, {"cuda_archs": "8.0;9.0+PTX"}),
    "libcxx": ({"copts": ["-stdlib=libc++"]}, {}),
    "like_cuda": (_LIKE_SETUP_PY, {"cuda_archs": "8.0;9.0+PTX"}),
    "like_cuda_opt": (_LIKE_SETUP_PY, {"compilation_mode": "opt"}),
    "like_rocm": (_LIKE_SETUP_PY | {"accelerator": "rocm", "libtorch": ":rocm_torch", "toolkit": "rocm"}, {"rocm_archs": "gfx90a"}),
    "locations": (_CUDA | {"copts": ["-include", "$(location forced.h)"], "cuda_copts": ["-DTABLE=$(location :table)"], "data": ["table"], "hdrs": ["forced.h"]}, {}),
    "lone_simd_define": ({"defines": ["__AVX256__"]}, {}),
    "no_hipcc": (_ROCM | {"toolkit": "rocm_without_hipcc"}, {}),
    "no_nvcc": (_CUDA | {"toolkit": "cuda_without_nvcc"}, {}),
    "no_openmp": ({"openmp": False}, {}),
    "no_rocm_torch": ({"srcs": ["a.cpp", "a.cu"]}, {"accelerator": "rocm"}),
    "only_cpu": (_CUDA, {"variants": "cpu"}),
    "only_cuda": (_CUDA, {"variants": "cuda"}),
    "other_precompiled_header": ({"cpu_isa": "avx2", "precompiled_header": ":header"}, {}),
    "own_toolchain": (_CUDA | {"toolkit": "own_nvcc"}, {"cuda_archs": "9.0"}),
    "per_file": (_CUDA | {"precompiled_header": ":header", "srcs": ["a.S", "a.c", "a.cpp", "a.cu", "sub/a.cpp", ":folder"]}, {}),
    "plain_between": (_CUDA | {"deps": [":between", ":kernels", ":plain"], "srcs": ["a.cpp"]}, {}),
    "plain_only": (_CUDA | {"deps": [":between"], "srcs": ["a.cpp"]}, {}),
    "python_in_deps": ({"deps": ["@pytorch//pkg:numpy"]}, {}),
    "rocm_default": (_ROCM, {"rocm_archs": "gfx942;gfx90a:xnack+"}),
    "split": (_SPLIT, {"cuda_archs": "9.0a;10.0+PTX;compute_80"}),
    "split_relocatable": (_SPLIT | {"relocatable_device_code": True}, {}),
    "split_threads": (_SPLIT | {"cuda_copts": ["-t4"]}, {}),
    "unity": ({"srcs": _MANY, "unity": 8}, {}),
    "unity_alone": (_CUDA | {
        "compile_memory": {"heavy.cpp": "8GB"},
        "srcs": ["a.c", "b.c", "a.cu", "b.cu", "b.cpp", "c.cpp", "clash.cpp", "heavy.cpp", "sub/a.cpp", ":folder"],
        "unity": 8,
        "unity_exclude": ["clash.cpp"],
    }, {"variants": "cuda"}),
    # Starlark's hash() gives these one number.
    "unity_equal_hashes": ({"srcs": ["AaAa.cpp", "AaBB.cpp", "BBAa.cpp", "BBBB.cpp"], "unity": 2}, {}),
    "unity_one_more": ({"srcs": ["added.cpp"] + _MANY, "unity": 8}, {}),
    "variant_without_accelerator": ({}, {"variants": "cuda"}),
    "wrong_toolchain": (_ROCM | {"toolkit": "own_nvcc"}, {}),
}

_PER_FILE = [
    "//tests/rules/analysis/extension:.*,-:a\\.cpp@-DBY_LABEL",
    "sub/.*\\.cpp$@-O0,-DBY_PATH",
    ".*\\.cu@-DFOR_CUDA",
]

_OPS = {
    "ops_all": "all",
    "ops_all_but": "all,-adam",
    "ops_listed": "adam",
    "ops_unbuildable": "fused",
    "ops_unknown": "adamw",
}

# name: the accelerator flag
_ON_ROCM_MACHINE = {"flag_beats_platform": "cpu", "platform_chooses": "auto"}

def _libraries():
    library_rule(name = "kernels", accelerator = "cuda", libtorch = ":cuda_torch", relocatable_device_code = True, srcs = ["k.cpp", "k.cu"], **_MANUAL)
    library_rule(name = "hopper", accelerator = "cuda", cuda_archs = ["9.0a"], defines = ["HAS_HOPPER"], relocatable_device_code = True, srcs = ["hopper.cu"], **_MANUAL)
    cc_library(name = "plain", srcs = ["plain.cc"], **_MANUAL)
    cc_library(name = "between", srcs = ["between.cc"], deps = [":kernels", ":plain"], **_MANUAL)

def cases(name):
    """Declares a filegroup with CASE.json for each case.

    Args:
      name: the filegroup's name.
    """
    pretend_torch("cuda_torch", "2.11.0+cu130", ["c10_cuda", "torch_cuda"])
    pretend_torch("newer_cuda_torch", "2.13.0", ["c10_cuda", "torch_cuda"])
    pretend_torch("rocm_torch", "2.13.0a0+rocm7", ["amdhip64", "c10_hip", "torch_hip"])
    empty_files("nvcc", ["local/bin/nvcc", "local/nvvm/bin/cicc", "local/lib64/libcudadevrt.a", "local/lib64/libcudart.so", "local/include/cccl/cuda/version"])
    cuda_toolkit(name = "cuda", folder = "/cuda", local_files = [":nvcc"], torch = ":cuda_torch", **_MANUAL)
    cuda_toolkit(name = "cuda_without_nvcc", torch = ":cuda_torch", **_MANUAL)
    rocm_toolkit(name = "rocm", folder = "/rocm", **_MANUAL)
    rocm_toolkit(name = "rocm_without_hipcc", **_MANUAL)
    torch_accelerator(name = "own_nvcc", compiler_path = "/own/nvcc", kind = "nvcc", suffixes = [".cu"], **_MANUAL)
    for toolkit in ("cuda", "cuda_without_nvcc", "own_nvcc", "rocm", "rocm_without_hipcc"):
        native.toolchain(name = toolkit + "_toolchain", toolchain = toolkit, toolchain_type = "//rules/toolchains:device_compiler_type")
    torch_precompiled_header(name = "header", **_MANUAL)
    native.platform(name = "rocm_machine", constraint_values = ["//rules/platforms:rocm"], parents = ["//tests/rules/variants/platforms:linux"])
    generated_folder(name = "folder", **_MANUAL)
    _libraries()

    for case, (attributes, flags) in _EXTENSIONS.items():
        attributes = {"srcs": ["a.cpp"]} | attributes | _MANUAL
        toolkit = attributes.pop("toolkit", None)
        if toolkit:
            probes = declare_probes(case + "_target", attributes["srcs"], {})
            extension_rule(name = case + "_target", import_root = case, per_file_copts = probes, **attributes)
        else:
            torch_extension(name = case + "_target", **attributes)
        toolchains = ["//{}:{}_toolchain".format(native.package_name(), toolkit)] if toolkit else []
        analysed(name = case, extra_toolchains = toolchains, flags = {"accelerator": "cpu"} | flags, per_file_copt = {"per_file": _PER_FILE, "unity_alone": _PER_FILE[1:2]}.get(case, []), target = case + "_target")
    for case, flag in _ON_ROCM_MACHINE.items():
        analysed(name = case, flags = {"accelerator": flag}, platform = ":rocm_machine", target = ":default_target")

    torch_op_set(name = "ops", ops = {"adam": ":default_target", "fused": ":cuda_only_target", "lion": ":no_openmp_target"}, **_MANUAL)
    for case, switches in _OPS.items():
        analysed(name = case, flags = {"accelerator": "cpu", "ops": switches}, target = ":ops")
    analysed(name = "bad_accelerator", flags = {"accelerator": "tpu"}, target = "//rules/config:accelerator")
    native.filegroup(name = name, srcs = _EXTENSIONS.keys() + _OPS.keys() + _ON_ROCM_MACHINE.keys() + ["bad_accelerator"])
