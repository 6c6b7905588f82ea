"""All of this runs without a GPU."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.rules.extension.cuda import device_cpu, device_cuda
from tests.rules.extension.support import Replay, needed_libraries, python, run, section_names

COMMANDS = "tests/rules/extension/cuda/scale_commands"


@pytest.fixture(scope="module")
def replay(tmp_path_factory):
    return Replay(COMMANDS, tmp_path_factory.mktemp("first") / "root")


def for_architecture(number):
    def edit(word):
        is_target = word.startswith("-gencode")
        return f"-gencode=arch=compute_{number},code=sm_{number}" if is_target else word

    return edit


def test_the_cpu_variant_has_nothing_of_cuda():
    assert not hasattr(device_cpu, "scale_on_gpu")
    assert not [name for name in needed_libraries(device_cpu.__file__) if "cu" in name]


def test_sources_with_one_stem_cccl_and_relocatable_code_link():
    assert ".nv_fatbin" in section_names(device_cuda.__file__)
    assert callable(device_cuda.scale_on_gpu)


def test_a_define_reaches_nvcc_unchanged():
    assert device_cuda.device_text() == "a, 'b' $HOME `c` \\"


def test_libraries_link_by_label_and_load_before_torch():
    code = (
        "from tests.rules.extension.cuda import device_cuda; print(device_cuda.library_versions())"
    )
    assert python(code) == str(device_cuda.header_versions)


def test_as_needed_keeps_torchs_cuda_libraries():
    assert {"libtorch_cuda.so", "libc10_cuda.so"} <= set(needed_libraries(device_cuda.__file__))


def test_cusparse_finds_nvjitlink_in_an_empty_environment():
    result = run(Path("tests/rules/extension/cuda/program").absolute(), cwd="/", env={})
    assert result.stdout == "same\n", result.stderr


def test_parallel_builds_in_two_folders_give_the_same_bytes(replay, tmp_path):
    def build(each):
        step = each.step("scale.cu")
        result = each.run(step)
        assert result.returncode == 0, result.stderr
        return (each.root / step["outputs"][0]).read_bytes()

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(build, [replay, Replay(COMMANDS, tmp_path / "other")])
    assert first == second


def test_nvcc_keeps_its_temporary_files_beside_its_own_output(replay):
    step = replay.step("clear.cu")
    log = replay.run(step, lambda word: "--dryrun" if word == "-rdc=true" else word).stderr
    assert f"{step['outputs'][0]}.scratch/clear" in log
    assert "tmpxft" not in log


@pytest.mark.parametrize(("source", "reads_them"), [("scale.cu", True), ("clear.cu", False)])
def test_a_nested_header_counts_only_for_what_includes_it(replay, tmp_path, source, reads_them):
    headers = ["tests/rules/extension/cuda/factor.cuh", "tests/rules/extension/cuda/scale.cuh"]
    (tmp_path / "headers").write_text("\n".join(headers))
    step = replay.step(source)
    options = [f"--{name}={tmp_path / name}" for name in ("headers", "unused")]
    result = replay.run(step, for_architecture("90a"), options)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "unused").read_text().split() == ([] if reads_them else headers)


def test_an_unknown_architecture_lists_those_of_nvcc(replay):
    message = replay.run(replay.step("clear.cu"), for_architecture("99")).stderr
    assert re.search(r"does not know sm_99\. Set cuda_archs to some of: .*9\.0, 9\.0a", message)


def failure_with_host_compiler(replay, wrapper, flags):
    step = replay.step("clear.cu")
    compiler = step["command"][step["command"].index("-ccbin") + 1]
    wrapper.write_text(f'#!/bin/sh\nexec {compiler} -w {flags} "$@"\n')
    wrapper.chmod(0o755)
    return replay.run(step, lambda word: str(wrapper) if word == compiler else word).stderr


def test_an_unsupported_host_compiler_is_named(replay, tmp_path):
    message = failure_with_host_compiler(replay, tmp_path / "gcc", "-U__GNUC__ -D__GNUC__=99")
    assert f"nvcc cannot use {tmp_path}/gcc, the compiler of Bazel's C++ toolchain" in message


def test_a_glibc_that_is_too_new_for_nvcc_is_named(replay, tmp_path):
    (tmp_path / "features.h").write_text(
        "#include_next <features.h>\n#undef __GLIBC_MINOR__\n#define __GLIBC_MINOR__ 42\n"
    )
    message = failure_with_host_compiler(replay, tmp_path / "gcc", f"-I{tmp_path}")
    assert "nvcc 13.0 cannot compile with the headers of glibc 2.42. Use CUDA 13.2" in message


def test_a_toolkit_of_another_major_version_names_both(replay):
    message = replay.run(replay.step("clear.cu"), options=["--cuda-major=11"]).stderr
    assert re.search(r"nvcc is from CUDA \d+\.\d+, but torch was built with CUDA 11", message)
