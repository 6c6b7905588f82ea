"""Code that is right in a spawned ProcessPoolExecutor is right in a Pool."""

import pytest
import torch_deploy

from tests.runtime.isolation.all_programs import PROGRAMS, REFUSED
from tests.runtime.isolation.table import outcome, spawned


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_outcomes_agree(program, tmp_path):
    expected = outcome(program, spawned, tmp_path / "processes")
    assert expected is not None
    assert outcome(program, torch_deploy.Pool, tmp_path / "interpreters") == expected


@pytest.fixture(scope="module")
def pool():
    with torch_deploy.Pool(1) as pool:
        yield pool


@pytest.mark.parametrize(("change", "words"), REFUSED)
def test_a_change_to_the_host_is_refused_by_name(pool, change, words):
    with pytest.raises((PermissionError, ValueError), match=words):
        pool.submit(change).result()
