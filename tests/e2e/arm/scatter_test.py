"""A cross-built wheel of torch-scatter passes the test that compares it with plain torch."""

import re

from tests.e2e.arm.emulator import run_python, wheel


def test_every_operator_equals_plain_torch():
    scatter = wheel("tests/e2e/arm/scatter_wheel")
    assert scatter.name == "torch_scatter-2.1.2-cp311-cp311-manylinux_2_28_aarch64.whl"
    cases = "tests/rules/extension/third_party/torch_scatter_test.py"
    printed = run_python(scatter, "-m", "pytest", "-q", "-p", "no:cacheprovider", cases)
    assert re.search(r"^\d+ passed", printed, re.MULTILINE), printed
