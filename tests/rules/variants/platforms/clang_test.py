from probing import printed

PRINT_COMPILER = "import compiler; print(compiler.name())"


def test_each_platform_gets_a_payload_from_its_own_toolchain():
    assert printed("platforms/default_program", PRINT_COMPILER) == ["gcc"]
    # The runtime in this program is from gcc too.
    assert printed("platforms/clang_program", PRINT_COMPILER) == ["clang"]


def test_frozen_libraries_follow_the_payloads_platform():
    source = "import only_for_clang; print(only_for_clang.__name__)"
    assert printed("platforms/clang_program", source) == ["only_for_clang"]
