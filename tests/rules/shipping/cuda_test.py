"""Shipping for CUDA. A bundle is gigabytes, so this reads what it would hold."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from wheels import Environment, files_of, wheel_of

HERE = Path("tests/rules/shipping")


def planned(bundle):
    return " ".join(json.loads((HERE / f"{bundle}.contents.json").read_text())["files"])


def test_only_a_bundle_with_a_cuda_interpreter_has_cudas_libraries():
    for library in ("/libtorch_cuda.so", "/libcudart.so", "/libcublas.so", "/libcudnn.so"):
        assert library in planned("cuda_bundle")
        assert library not in planned("bundle")
    assert "/nvcc" not in planned("cuda_bundle")


@pytest.mark.parametrize("variant", ["cpu", "cuda"])
def test_sys_executable_has_the_torch_of_the_chosen_variant(variant):
    child = "import importlib.util; print(importlib.util.find_spec('torch').origin)"
    source = f"{child}; import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    clean = {"RUNFILES_DIR": os.environ["TEST_SRCDIR"], "TORCH_DEPLOY_VARIANT": variant}
    lines = subprocess.check_output([HERE / "runner_with_cuda", source], env=clean).splitlines()
    assert lines == [lines[0]] * 2
    assert f"/pytorch_packages/{variant}/".encode() in lines[0]


def test_a_flavour_names_the_accelerator_and_the_instruction_set():
    assert wheel_of("avx2_wheel").name.startswith("demo_cuda_avx2-1.0-")


def test_a_cuda_wheel_has_both_variants_and_finds_nvidias_libraries(tmp_path):
    assert wheel_of("variants_wheel").name.startswith("kernels-1.0+cuda-")
    libraries = [
        Path(name).name.partition(".")[0] for name in files_of("variants_wheel") if ".so" in name
    ]
    assert libraries == ["_cpu", "_cuda"]
    environment = Environment(tmp_path / "environment")
    environment.install(wheel_of("variants_wheel"))
    environment.run("python", "-c", "import kernels._cuda")


@pytest.mark.parametrize(("major", "found"), [(12, "for CUDA 12"), (None, "without CUDA")])
def test_under_a_torch_with_another_cuda_the_import_names_both(tmp_path, major, found):
    """The other torch is a library with no code but its version."""

    def library(name, source, *more):
        command = ["gcc", "-shared", "-fPIC", "-o", tmp_path / name, f"-Wl,-soname,{name}"]
        command += ["-Wl,--no-as-needed,-rpath,$ORIGIN", *more, "-xc", "-"]
        subprocess.run(command, input=source, text=True, check=True)
        return tmp_path / name

    cudart = [library(f"libcudart.so.{major}", "void cudaRuntimeGetVersion() {}")] if major else []
    library(
        "libtorch.so", "long aoti_torch_abi_version() { return 2L << 56 | 99L << 48; }", *cudart
    )
    for name in ("libtorch_cpu.so", "libc10.so", "libgomp.so.1"):
        library(name, "")
    files = files_of("stable_cuda_wheel")
    (module,) = (name for name in files if name.endswith(".so"))
    (tmp_path / module).write_bytes(files[module])
    variables = {"LD_LIBRARY_PATH": str(tmp_path)}
    command = [sys.executable, "-c", "import stable_cuda"]
    result = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    expected = (
        f"ImportError: stable_cuda was built for CUDA 13, but this process has a torch {found}."
    )
    assert expected in result.stderr


def test_a_stable_wheel_names_its_cuda_and_imports_with_that(tmp_path):
    assert wheel_of("stable_cuda_wheel").name.startswith("stable_cu13-1.0-")
    environment = Environment(tmp_path / "environment")
    environment.install(wheel_of("stable_cuda_wheel"))
    assert environment.run("python", "-c", "import stable_cuda as m; print(m.variant)") == "cuda\n"


def test_an_interpreter_finds_cudas_functions_through_libtorch(tmp_path):
    shutil.unpack_archive(wheel_of("stable_cuda_wheel"), tmp_path, "zip")
    source = f"import sys, torch; sys.path.append({str(tmp_path)!r}); import stable_cuda"
    source += "; print(stable_cuda.variant, flush=True)"
    clean = {"RUNFILES_DIR": os.environ["TEST_SRCDIR"], "TORCH_DEPLOY_VARIANT": "cuda"}
    assert subprocess.check_output([HERE / "runner_with_cuda", source], env=clean) == b"cuda\n"
