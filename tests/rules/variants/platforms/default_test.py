from probing import failure, printed

PROGRAM = "platforms/default_program"


def test_the_machine_gets_the_payload_of_the_plain_platform():
    assert "No module named 'only_for_clang'" in failure(PROGRAM, "import compiler, only_for_clang")


def test_a_library_that_is_reached_both_ways_is_linked_once():
    source = "import ctypes; print(ctypes.CDLL(None).exported_constructions())"
    assert printed(PROGRAM, source) == ["1"]
