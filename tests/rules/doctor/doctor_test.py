"""The doctor's report. GPUs are described to it, as the machine need not have one."""

import contextlib
import json
import os
import platform
import re
import subprocess
from pathlib import Path

import pytest
import torch
from doctor_compilers import compiler_findings
from doctor_torch import gpu_findings, runs_on


def report(program, *arguments, **variables):
    result = subprocess.run(
        [program, *arguments], env=os.environ | variables, capture_output=True, text=True
    )
    assert result.stderr == ""
    return result.returncode, re.sub(r"\n +| +", " ", result.stdout)


@pytest.fixture(scope="module")
def with_ops():
    status, text = report("tests/rules/doctor/with_ops", "--check")
    assert status == 1
    return text


def test_names_what_is_in_use(with_ops):
    assert f"\nPython {platform.python_version()}, from " in with_ops
    assert f"\ntorch {torch.__version__} for cpu, from " in with_ops
    assert re.search(r"\nC\+\+ .*\d+\.\d+.*: /\S+\n", with_ops)
    assert "\nVariants cpu, as the accelerator is cpu\n" in with_ops
    assert "\nInterpreter embedded_cpu\n" in with_ops
    assert with_ops.endswith("\nUnusable: Op.\n")


@pytest.mark.parametrize(
    "line",
    [
        r"Ops all,-lion",
        r"Op adam \(//tests/rules/doctor:adam\): tests\.rules\.doctor\.adam",
        r"Op lion .*: off; add it to --@rules_pytorch//rules/config:ops",
        r"Op fused .* UNUSABLE: .* supports only cuda, rocm, .*accelerator=cuda\.",
        r"Op aio .* UNUSABLE: .* no_such_library is not installed\. Install .*",
    ],
)
def test_says_of_each_op_whether_it_is_built_and_why_not(with_ops, line):
    assert re.search(f"^{line}$", with_ops, re.MULTILINE), with_ops


def test_an_accelerator_without_a_lock_still_gets_a_whole_report():
    status, text = report("tools/doctor")
    assert status == 0
    assert "UNUSABLE: No lock pins torch for rocm (only for: cpu" in text
    assert "UNUSABLE: The variants flag can only name cpu and rocm" in text
    no_hipcc = "hipcc was not found in ROCM_PATH"
    assert (
        "does not know gfx9999. Set rocm_archs" if os.environ["HAS_HIPCC"] else no_hipcc
    ) in text
    assert text.endswith("\nUnusable: torch, hipcc, Variants.\n")


def test_a_torch_that_does_not_import_is_reported(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('libfoo.so is missing')")
    _, text = report("tests/rules/doctor/with_ops", TORCH_DEPLOY_PACKAGES=str(tmp_path))
    assert "UNUSABLE: It does not import: ImportError: libfoo.so is missing Put a torch" in text


@pytest.mark.parametrize(
    ("compiler", "flags", "cause"),
    [("/absent/cc", [], "It does not start: No such file"), ("gcc", ["-std=c++99"], "c++99")],
)
def test_a_compiler_that_fails_is_reported(compiler, flags, cause):
    build = {"cxx": {"compiler": compiler, "env": {}, "flags": flags}, "toolkit": None}
    (finding,) = compiler_findings(build)
    assert cause in finding.problem and "--repo_env=CC=PATH" in finding.problem


@pytest.mark.parametrize(
    ("pretence", "cause"),
    [("-D__GNUC__=9", "needs GCC 10 or later"), ("-D_LIBCPP_VERSION=1", "uses libc++, but torch")],
)
def test_an_unsupported_compiler_is_reported(pretence, cause):
    build = json.loads(Path("tests/rules/doctor/with_ops.json").read_text()) | {"toolkit": None}
    build["cxx"]["flags"] += ["-w", "-E", "-U__clang__", pretence]
    with contextlib.chdir(Path(os.environ["TEST_SRCDIR"], build["compiler_root"])):
        (finding,) = compiler_findings(build)
    assert cause in finding.problem


@pytest.mark.parametrize(
    ("gpu", "fitting", "others"),
    [
        ("sm_86", "sm_80 sm_86 compute_75", "sm_75 sm_89 compute_90 sm_80a"),
        ("sm_103", "sm_100f sm_103a compute_90", "sm_100a sm_90 compute_90a sm_120"),
        ("sm_120", "compute_100 sm_120", "compute_100f sm_100"),
        ("gfx90a:sramecc+:xnack-", "gfx90a gfx90a:xnack-", "gfx90a:xnack+ gfx908 sm_90"),
    ],
)
def test_knows_which_code_runs_on_a_gpu(gpu, fitting, others):
    assert [each for each in f"{fitting} {others}".split() if runs_on(gpu, each)] == fitting.split()


def gpu_finding(architecture=None, drivers=("cuda",), accelerator="cuda"):
    flags = {"accelerator": accelerator, "cuda_archs": "8.0"}
    build = {"flags": flags, "toolkit": {"copts": ["-gencode=arch=compute_80,code=sm_80"]}}
    gpus = [{"architecture": architecture, "memory": 80 << 30, "name": "G"}] if architecture else []
    described = {"accelerator": accelerator, "architectures": ["sm_80", "sm_90"], "gpus": gpus}
    (finding,) = gpu_findings(build, described | {"gpu_error": "Old.", "runtime": "13.0"}, drivers)
    return finding


def test_says_why_a_gpu_cannot_be_used(monkeypatch):
    assert gpu_finding("sm_86") == ("GPU 0", "G, sm_86, 80 GiB", "")
    assert "Add sm_90 to --@rules_pytorch//rules/config:cuda_archs" in gpu_finding("sm_90").problem
    assert "Use a torch that is built for sm_70" in gpu_finding("sm_70").problem
    assert "There is no /dev/nvidiactl" in gpu_finding(drivers=[]).problem
    assert "Old.\nInstall a driver that supports version 13.0" in gpu_finding().problem
    assert "not in use: it needs --@rules_pytorch" in gpu_finding(accelerator="cpu").text
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "CUDA_VISIBLE_DEVICES is ''" in gpu_finding().problem
