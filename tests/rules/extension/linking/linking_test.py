"""What the link of a module refuses, and what it keeps. cases.bzl has the modules."""

import re
from pathlib import Path

import pytest
import torch

from tests.rules.extension.linking import first, first_plain, second, second_plain, split
from tests.rules.extension.support import Replay


@pytest.fixture(scope="module")
def link(tmp_path_factory):
    replay = Replay(
        "tests/rules/extension/linking/links", tmp_path_factory.mktemp("links") / "root"
    )

    def run(module):
        steps = [s for s in replay.steps if Path(s["outputs"][0]).name.startswith(module + ".")]
        if not steps and module.endswith("_cuda"):
            pytest.skip("needs --config=cuda")
        (replay.root / steps[0]["outputs"][0]).parent.mkdir(parents=True, exist_ok=True)
        return replay.run(*steps)

    return run


@pytest.mark.parametrize(
    ("module", "message"),
    [
        ("device_call_cpu", r"  launch\(float\)\n.*device code of launch\.cu.*#ifdef WITH_CUDA"),
        ("empty", r"linking\.empty has neither bindings nor operators"),
        ("forgotten", r"  ops::helper\(int\)\nA source may be missing from `srcs`"),
        ("left_out_cpu", r"  launch\(float\)\n.*device code of .*:future_gpu"),
        ("left_out_cuda", r"  launch\(float\)\n.*:future_gpu is left out.*`cuda_archs`"),
        ("no_cufft_cpu", r"  cufftDestroy\nOnly the cuda variant links"),
        ("no_cufft_cuda", r'  cufftDestroy\nAdd "@pytorch//cuda:cufft" to `deps`'),
        ("too_new", r'torch_stable_abi = "2\.9".*\n  torch_get_num_threads\n'),
        ("unlimited", r'py_limited_api = "3\.11".*\n  PyRun_SimpleStringFlags\n'),
        ("unstable", r'torch_stable_abi = "2\.10".*\n  c10::GradMode::is_enabled\(\)\n'),
        ("unstable_shared", r"but libshared\.so uses .*\n  c10::GradMode::is_enabled\(\)\n"),
    ],
)
def test_a_module_that_would_fail_for_its_users_is_refused(link, module, message):
    result = link(module)
    assert result.returncode
    assert re.search(message, result.stderr), result.stderr


@pytest.mark.parametrize("module", ["from_the_program", "new_enough"])
def test_what_the_target_allows_links(link, module):
    result = link(module)
    assert result.returncode == 0, result.stderr


def test_an_operator_of_a_plain_library_is_kept_and_unused_code_is_not():
    from tests.rules.extension.linking import kept

    assert str(torch.ops.test_plain.kept.default._schema) == "test_plain::kept(int x) -> int"
    assert b"never_defined" not in Path(kept.__file__).read_bytes()


def test_each_module_has_its_own_static_of_an_inline_function():
    assert [each.value for each in (first, second, first_plain, second_plain)] == [1, 1, 1, 1]


def test_copts_are_split_as_cc_library_splits_them():
    assert split.value == 1 + 2 + len("a b\0")
