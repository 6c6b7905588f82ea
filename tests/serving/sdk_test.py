"""sdk.tar, in a CMake project that knows nothing of Bazel, with another compiler than ours."""

import runpy
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
import torch

PROJECT = Path(__file__).with_name("cmake_project")
PACKAGES = str(Path(torch.__file__).parent.parent)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cmake")
    with tarfile.open("interpreter/sdk/sdk.tar") as archive:
        archive.extractall(folder / "my sdk", filter="data")
    project = shutil.copytree(PROJECT, folder / "project")
    options = ["-DCMAKE_CXX_COMPILER=clang++", f"-DCMAKE_PREFIX_PATH={folder}/my sdk"]
    for arguments in (["-B", "build", *options], ["--build", "build"]):
        subprocess.run(["cmake", *arguments], cwd=project, check=True)
    return lambda **variables: subprocess.run(
        ["build/scores"], cwd=project, env=variables, capture_output=True, text=True
    )


def test_a_program_shares_a_model_and_catches_its_error(run):
    model = runpy.run_path(str(PROJECT / "model.py"))["load"]()
    result = run(TORCH_DEPLOY_PACKAGES=PACKAGES)
    assert result.returncode == 3 and result.stderr.startswith("TypeError: linear()"), result
    shared_bytes, *scores = map(float, result.stdout.split())
    # Only whole pages can be shared.
    assert 0.7 < shared_bytes / sum(each.nbytes for each in model.parameters()) <= 1
    assert scores == pytest.approx(2 * model(torch.tensor([1.0, 2, 3])).tolist(), abs=1e-5)


def test_without_packages_the_error_names_the_variable(run):
    result = run()
    assert result.returncode == 3 and "TORCH_DEPLOY_PACKAGES" in result.stderr
