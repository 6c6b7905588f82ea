"""Shipping for CUDA. A bundle is gigabytes, so this reads what it would hold."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from wheels import Environment, files_of, wheel_of

HERE = Path("tests/shipping")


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
