"""torch-scatter's CUDA sources, translated. In the sandbox they are symbolic links."""

import re
import resource
import sys
from pathlib import Path

import pytest

from tests.rules.extension.support import file_of, run

TOOL = ["rules/private/cc/hipify_sources.py", file_of("torch").parent / "utils/hipify"]
(ORIGINAL,) = Path("..").glob("*torch_scatter/csrc")
(TRANSLATED,) = Path("tests/rules/extension/rocm/scatter/external").glob("*torch_scatter/csrc")


@pytest.mark.parametrize("name", ["scatter", "segment_coo", "segment_csr"])
def test_kernels_use_hip(name):
    before, after = ((root / f"cuda/{name}_cuda.cu").read_text() for root in (ORIGINAL, TRANSLATED))
    assert after.count("<<<") == before.count("<<<") > 0
    assert "<ATen/hip/HIPContext.h>" in after
    assert "hipSetDevice" in after
    assert "cudaSetDevice" in before
    assert "cudaSetDevice" not in after


def test_every_local_include_still_leads_to_a_file():
    includes = [
        path.parent / name
        for path in TRANSLATED.rglob("*.*")
        for name in re.findall(r'#include "(?!hip/)(.*)"', path.read_text())
    ]
    assert includes
    assert [path for path in includes if not path.exists()] == []


def test_a_file_without_cuda_is_unchanged():
    assert (TRANSLATED / "macros.h").read_text() == (ORIGINAL / "macros.h").read_text()


def test_a_generated_folder_is_translated_file_by_file(tmp_path):
    (tmp_path / "in/sub").mkdir(parents=True)
    (tmp_path / "in/sub/a.cu").write_text("static cudaError_t error;\n")
    assert run(sys.executable, *TOOL, tmp_path / "in", tmp_path / "out").returncode == 0
    assert "hipError_t" in (tmp_path / "out/sub/a.cu").read_text()


@pytest.mark.parametrize(
    "code",
    [
        "void f() { if (a) g(); else k<<<2, 1>>>(x); }",
        "void f() {k<<<1, 1>>>(x);}",
        "friend O& operator<<<T>(O&, const S&);",
    ],
)
def test_launches_and_what_looks_like_one_stay_intact(tmp_path, code):
    source, output = tmp_path / "in.cu", tmp_path / "out.cu"
    source.write_text(f"static cudaError_t error;\n{code}\n")

    def limit_memory():
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))

    result = run(sys.executable, *TOOL, source, output, preexec_fn=limit_memory)
    assert result.returncode == 0, result.stderr
    assert output.read_text().endswith(f"hipError_t error;\n{code}\n")
