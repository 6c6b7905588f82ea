from tests.rules.extension import verbs
from tests.rules.extension.support import needed_libraries


def test_a_system_library_links_by_name():
    assert "active" in verbs.port_state.lower()
    assert "libibverbs.so.1" in needed_libraries(verbs.__file__)
