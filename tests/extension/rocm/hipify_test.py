"""torch-scatter's CUDA sources, translated. In the sandbox they are symbolic links."""

import re
from pathlib import Path

import pytest

(ORIGINAL,) = Path("..").glob("*torch_scatter/csrc")
(TRANSLATED,) = Path("tests/extension/rocm/scatter/external").glob("*torch_scatter/csrc")


@pytest.mark.parametrize("name", ["scatter", "segment_coo", "segment_csr"])
def test_kernels_use_hip(name):
    before, after = ((root / f"cuda/{name}_cuda.cu").read_text() for root in (ORIGINAL, TRANSLATED))
    assert "<<<" not in after
    assert after.count("hipLaunchKernelGGL") == before.count("<<<") > 0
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
