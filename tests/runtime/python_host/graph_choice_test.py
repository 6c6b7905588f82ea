"""Which uses of a model's large part may replay. graphs_test.py has the real graphs."""

import pytest

from tests.runtime.python_host import graph_choice_code as code


@pytest.mark.parametrize("use", code.USES)
def test_a_part_replays_only_where_its_values_are_all_that_the_whole_needs(shared_pool, use):
    before = shared_pool.stats().graph_replays
    shared_pool.submit(code.check_answers, use).result()
    # The whole hands over during its first call, so the part has three. The second is captured.
    assert shared_pool.stats().graph_replays - before == (2 if use == "call" else 0)
