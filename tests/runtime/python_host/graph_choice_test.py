"""Which uses of a model's large part may replay. graphs_test.py has the real graphs."""

import pytest

from tests.runtime.python_host import graph_choice_code as code


@pytest.mark.parametrize("use", code.USES)
def test_a_part_replays_only_where_its_values_are_all_that_the_whole_needs(shared_pool, use):
    replays = shared_pool.submit(code.replays_with_right_answers, use).result()
    assert replays == (3 if use == "call" else 0)
