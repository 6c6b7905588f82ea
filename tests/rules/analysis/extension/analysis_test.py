"""The commands and errors of the targets in cases.bzl."""

import json
import re
from pathlib import Path

import pytest


def case(name):
    return json.loads(Path(__file__).with_name(f"{name}.json").read_text())


def steps(name, mnemonic):
    assert "error" not in case(name), case(name)["error"]
    return [step for step in case(name)["steps"] if step["mnemonic"] == mnemonic]


def commands(name, mnemonic):
    return [step["command"] for step in steps(name, mnemonic)]


def last_standard(command):
    return [flag for flag in command if flag.startswith("-std=")][-1]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("archs_of_library_differ", r"hopper\.cu and .*k\.cu .* the same `cuda_archs`"),
        ("bad_accelerator", r'Unknown accelerator "tpu"\. Choose one of: cpu, cuda, rocm, acme'),
        ("bad_cuda_arch", r'Unknown CUDA architecture "ampere2".*9\.0a.*Ampere'),
        ("bad_copts", r"has several words, and ends inside quotes"),
        ("bad_define", r'defines: "A B=2" has several names'),
        ("bad_include", r"includes: .* leads out of the repository"),
        ("bad_isa", r"Choose one of: baseline, avx2, avx512, native"),
        ("bad_memory", r'"8" is not an amount.*"8GB"'),
        ("bad_memory_source", r"b\.cpp, which is not in `srcs`"),
        ("bad_module", r'"pkg\.my-ops" cannot be a module\'s name'),
        ("bad_rocm_arch", r'Unknown ROCm architecture "sm_90".*gfx90a'),
        ("bad_source", r"no compiler takes a\.f90"),
        ("bad_stable_abi", r"Choose one of: 2\.9, 2\.10, 2\.11"),
        ("bad_unity", r"unity is -1"),
        ("bad_unity_exclude", r"unity_exclude names .*b\.cpp, which is not in `srcs`"),
        ("bad_variant", r'Unknown variant "gpu"\. Choose one of: cpu, cuda, rocm, acme'),
        ("cuda_copts_for_a_shell", r'nvcc would hand "-Xptxas=-v;true" to a shell'),
        ("cuda_on_cpu_torch", r"needs a torch built for cuda.* is built for cpu"),
        ("libcxx", r"asks for libc\+\+, but torch's wheels use libstdc\+\+"),
        ("lone_simd_define", r'__AVX256__ is defined.*set cpu_isa = "avx2"'),
        ("no_hipcc", r"hipcc was not found.*rocm_toolkit"),
        ("no_nvcc", r"nvcc was not found.*nvidia-cuda-nvcc.*cuda_toolkit"),
        ("no_rocm_torch", r'No lock pins torch for the accelerator "rocm"'),
        ("ops_unbuildable", r"op fused cannot be built.*accelerator=cuda"),
        ("ops_unknown", r'Unknown op "adamw"\. Choose one of: all, adam, fused, lion'),
        ("other_precompiled_header", r'cpu_isa is "avx2" here, but "baseline"'),
        ("platform_chooses", r'No lock pins torch for the accelerator "rocm"'),
        ("python_in_deps", r"not a C\+\+ library.*@pytorch//:numpy_headers"),
        ("split_relocatable", r"split_cuda_archs does not work with relocatable_device_code"),
        ("split_threads", r"split_cuda_archs does not work with -t4"),
        ("variant_without_accelerator", r"asks for cuda, but the accelerator is cpu"),
        ("wrong_toolchain", r"accelerator is rocm, but the device compiler is nvcc.*:is_cuda"),
    ],
)
def test_bad_input_names_the_cause_and_the_remedy(name, message):
    assert re.search(message, case(name)["error"])


@pytest.mark.parametrize(
    ("name", "modules"),
    [
        ("default", ["tests.rules.analysis.extension.default_target"]),
        ("cuda_default", ["pkg.m_cpu", "pkg.m_cuda"]),
        ("rocm_default", ["pkg.m_cpu", "pkg.m_rocm"]),
        ("archs_none", []),
        ("archs_none_for_cpu", ["pkg.m_cpu"]),
        ("best_only", ["pkg.best"]),
        ("only_cpu", ["pkg.m_cpu"]),
        ("only_cuda", ["pkg.m_cuda"]),
        ("cuda_only", []),
        ("flag_beats_platform", ["tests.rules.analysis.extension.default_target"]),
        ("plain_only", ["pkg.m_cpu", "pkg.m_cuda"]),
    ],
)
def test_variants(name, modules):
    assert list(case(name)["modules"]) == modules


def test_a_module_without_variant_in_its_name_is_the_best_one():
    (command,) = commands("best_only", "TorchCompile")
    assert "-DWITH_CUDA" in command


@pytest.mark.parametrize("name", ["plain_between", "plain_only"])
def test_each_variant_links_its_own_through_a_plain_library(name):
    cpu, cuda = ([Path(word).name for word in each] for each in commands(name, "TorchLink"))
    assert [cpu.count(each) for each in ("k.cpp.o", "k.cu.o", "libcudart.so")] == [1, 0, 0]
    assert [cuda.count(each) for each in ("k.cpp.o", "k.cu.o", "device_link.o")] == [1, 1, 1]
    own = [step for step in steps(name, "TorchCompile") if step["source"].endswith("/a.cpp")]
    assert ["-DWITH_CUDA" in step["command"] for step in own] == [False, True]
    assert any(word.endswith("/k.cu.o") for word in commands(name, "CudaDeviceLink")[-1])


def test_only_the_plain_library_that_follows_the_variant_is_built_for_each():
    def archives(name):
        return {w for each in commands("plain_between", "TorchLink") for w in each if name in w}

    assert len(archives("/libbetween.")) == 2
    assert len(archives("/libplain.")) == 1


def test_a_registered_toolchain_takes_the_place_of_ours():
    (step,) = steps("own_toolchain", "CudaCompile")
    assert step["editor_command"][0] == "/own/nvcc"
    assert "-gencode=arch=compute_90,code=sm_90" in step["command"]


def test_a_target_with_no_variant_says_which_accelerator_it_needs():
    assert "supports only cuda, rocm" in case("cuda_only")["problem"]


@pytest.mark.parametrize(
    ("name", "targets"),
    [
        ("ops_all", ["default_target", "no_openmp_target"]),
        ("ops_all_but", ["no_openmp_target"]),
        ("ops_listed", ["default_target"]),
    ],
)
def test_the_ops_flag(name, targets):
    assert [module.rpartition(".")[2] for module in case(name)["modules"]] == targets


def test_an_absolute_name_may_lie_outside_the_package():
    assert "/tests/other/_C.cpython-" in case("absolute_name")["modules"]["tests.other._C"]


def test_sources_with_one_name_get_their_own_objects():
    assert len({step["outputs"][0] for step in steps("default", "TorchCompile")}) == 2


def test_the_standard_follows_the_torch_version():
    assert last_standard(commands("rocm_default", "TorchCompile")[0]) == "-std=c++20"
    assert last_standard(commands("cuda_default", "TorchCompile")[0]) == "-std=c++17"
    assert last_standard(commands("cuda_default", "CudaCompile")[0]) == "-std=c++17"


def test_a_simd_define_comes_with_its_flags():
    assert {"-D__AVX512__", "-mavx512f", "-mfma"} <= set(commands("avx512", "TorchCompile")[0])
    assert "avx" not in " ".join(commands("default", "TorchCompile")[0]).lower()


def test_openmp_can_be_switched_off():
    assert "-fopenmp" not in commands("no_openmp", "TorchCompile")[0]
    assert "gomp" not in " ".join(commands("no_openmp", "TorchLink")[0])


def test_flags_name_files_by_location_and_the_compiler_gets_those():
    host, device = steps("locations", "TorchCompile")[0], steps("locations", "CudaCompile")[0]
    assert "-include tests/rules/analysis/extension/forced.h" in " ".join(host["command"])
    assert "-DTABLE=tests/rules/analysis/extension/table" in device["command"]
    assert "tests/rules/analysis/extension/table" in device["needs"]


def test_per_file_copt_matches_labels_and_paths():
    compiles = steps("per_file", "TorchCompile") + steps("per_file", "CudaCompile")
    flags = {
        s["source"].rpartition("extension/")[2]: s["command"] + s["host_flags"] for s in compiles
    }
    asked = {"-DBY_LABEL", "-DBY_PATH", "-DFOR_CUDA", "-O0"}
    assert {source: asked & set(words) for source, words in flags.items()} == {
        "a.S": {"-DBY_LABEL"},
        "a.c": {"-DBY_LABEL"},
        "a.cpp": set(),
        "a.cu": {"-DBY_LABEL", "-DFOR_CUDA"},
        "folder": {"-DBY_LABEL"},
        "sub/a.cpp": {"-DBY_LABEL", "-DBY_PATH", "-O0"},
    }
    assert flags["sub/a.cpp"].index("-O0") > flags["sub/a.cpp"].index("-O3")
    assert "-Werror=invalid-pch" in flags["a.cpp"]
    assert "-Werror=invalid-pch" not in flags["sub/a.cpp"]
    assert "torch/extension.h" in flags["sub/a.cpp"]


def test_the_toolchain_is_checked_before_anything_compiles():
    for step in steps("cuda_default", "TorchCompile") + steps("cuda_default", "CudaCompile"):
        assert "rules/private/toolchain/supported_compiler.h" in step["needs"]


def test_each_spelling_of_cuda_archs():
    (command,) = commands("cuda_archs", "CudaCompile")
    codes = [flag.rpartition("code=")[2] for flag in command if flag.startswith("-gencode")]
    real = [f"sm_{number}" for number in ("75", "80", "86", "90", "90a", "100f")]
    assert sorted(codes) == sorted([*real, "compute_75", "compute_86", "compute_120"])


def architectures(command):
    flags = [flag for flag in command if flag.startswith(("-gencode", "--offload-arch"))]
    return {flag.rpartition("=")[2] for flag in flags}


def test_a_target_builds_those_of_its_architectures_whose_number_the_flag_has():
    assert architectures(commands("archs_cuda", "CudaCompile")[0]) == {"sm_90a", "sm_100f"}
    assert architectures(commands("archs_rocm", "HipCompile")[0]) == {"gfx942:xnack-"}
    assert re.search(r'only for 9\.0a, and .*cuda_archs is "8\.0"', case("archs_none")["problem"])


def test_a_library_is_linked_for_its_own_architectures_or_left_out_with_its_defines():
    library, own = commands("archs_of_library", "CudaCompile")
    assert (architectures(library), architectures(own)) == ({"sm_90a"}, {"sm_80", "sm_90"})
    assert architectures(commands("archs_of_library", "CudaDeviceLink")[0]) == {"sm_90a"}
    assert "-DHAS_HOPPER" in own
    (alone,) = commands("archs_of_library_none", "CudaCompile")
    assert "-DHAS_HOPPER" not in alone


def test_estimates_follow_the_language_the_threads_of_nvcc_and_compile_memory():
    compiles = steps("heavy", "TorchCompile") + steps("heavy", "CudaCompile")
    estimates = {Path(step["source"]).name: step["resources"] for step in compiles}
    assert {name: (each["cores"], each["memory"]) for name, each in estimates.items()} == {
        "a.c": (1, 250),
        "a.cpp": (1, 2000),
        "a.cu": (2, 6000),
        "heavy.cu": (2, 12288),
    }


def test_nvcc_gets_the_toolchains_compiler_and_its_own_flags():
    (step,) = steps("cuda_default", "CudaCompile")
    command, host = step["editor_command"], steps("cuda_default", "TorchCompile")[0]
    assert step["source"].endswith("/a.cu")
    assert command[command.index("-ccbin") + 1] == host["editor_command"][0]
    assert {"-lineinfo", "--extended-lambda", "-DWITH_CUDA"} <= set(command)
    assert any(flag.endswith("include/cccl") for flag in command)
    assert "-DHOST_ONLY" in host["command"]
    assert "-DHOST_ONLY" not in command


def test_hipcc_compiles_the_translated_sources():
    compiles = steps("rocm_default", "HipCompile")
    (translation,) = steps("rocm_default", "Hipify")
    assert [Path(step["source"]).name for step in compiles] == ["a.cu", "b.hip"]
    for step in compiles:
        command = step["editor_command"]
        assert step["source"] in translation["outputs"]
        assert command[0] == "/rocm/bin/hipcc"
        assert step["env"] == {"HIP_PLATFORM": "amd"}
        assert {"--offload-arch=gfx942", "--offload-arch=gfx90a:xnack+", "hip"} <= set(command)
        assert {"-DWITH_ROCM", "-DUSE_ROCM=1", "-DHIP_ONLY", "-fPIC"} <= set(command)
        assert any(
            flag.endswith("hipified/tests/rules/analysis/extension/include") for flag in command
        )


def test_the_rocm_variant_links_the_hip_runtime_of_torch():
    cpu, rocm = ({Path(word).name for word in c} for c in commands("rocm_default", "TorchLink"))
    libraries = {"libtorch_hip.so", "libc10_hip.so", "libamdhip64.so"}
    assert libraries <= rocm
    assert "-lamdhip64" not in rocm
    assert not libraries & cpu


def compiled_together(name, mnemonic="TorchCompile"):
    """The names of each compile's sources, by the name of its object."""
    return {
        Path(step["outputs"][0]).name: [Path(p).name for p in step["grouped"] or [step["source"]]]
        for step in steps(name, mnemonic)
    }


@pytest.mark.parametrize(
    ("name", "count", "size"), [("unity", 40, 8), ("unity_equal_hashes", 4, 2)]
)
def test_unity_compiles_each_source_once_in_few_groups(name, count, size):
    groups = compiled_together(name).values()
    sources = [source for group in groups for source in group]
    assert len(sources) == len(set(sources)) == count
    assert max(map(len, groups)) <= size
    assert len(groups) <= 2 * count / size


def test_a_new_source_changes_one_group():
    before, after = compiled_together("unity"), compiled_together("unity_one_more")
    assert len([name for name in before if after.get(name) != before[name]]) == 1


def test_unity_leaves_alone_what_has_flags_or_memory_of_its_own():
    def together(mnemonic):
        return [each for each in compiled_together("unity_alone", mnemonic).values() if each[1:]]

    assert together("TorchCompile") == [["b.cpp", "c.cpp"]]
    assert together("CudaCompile") == [["a.cu", "b.cu"]]
    (flagged,) = (s for s in steps("unity_alone", "TorchCompile") if "-DBY_PATH" in s["command"])
    assert flagged["source"].endswith("sub/a.cpp")


def test_only_the_fatbin_of_a_split_source_knows_all_its_architectures():
    def targets(mnemonic):
        words = [
            [w.rpartition("=")[2] for w in c if "-gencode" in w]
            for c in commands("split", mnemonic)
        ]
        return sorted(map(sorted, words))

    assert targets("CudaPtx") == [["sm_100"], ["sm_80"], ["sm_90a"]]
    assert targets("CudaCubin") == [["sm_100"], ["sm_90a"]]
    assert targets("CudaFrontEnd") == targets("CudaHost") == [[]]
    assert targets("CudaFatbin") == [["compute_100", "compute_80", "sm_100", "sm_90a"]]
    assert steps("split", "CudaStub")[0]["inputs"][0].endswith("compute_100.stub")
