from tests.rules.extension import simd


def test_code_behind_the_simd_define_compiles_and_runs():
    assert simd.simd_sum == 7
