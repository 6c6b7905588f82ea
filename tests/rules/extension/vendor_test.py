import torch_variants

PATTERN = "tests.rules.extension.vendor_{variant}"


def test_the_vendors_compiler_defines_and_library_build_its_variant():
    module = torch_variants.import_best(PATTERN, prefer=["acme"])
    assert module.variant == "acme"
    assert "Clang" in module.kernel_compiler
    assert module.kernel_lanes == 7 * 3


def test_the_cpu_variant_leaves_the_vendors_sources_out():
    module = torch_variants.import_best(PATTERN)
    assert module.variant == "cpu"
    assert not hasattr(module, "kernel_compiler")
