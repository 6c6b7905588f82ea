import pytest
from probing import RUN_MODEL, printed


@pytest.mark.parametrize("program", ["all_program", "legacy_program"])
def test_runs_a_model_on_the_gpu(program):
    assert printed(program, RUN_MODEL, RUN_MODEL, device="cuda:0") == ["cuda:0", "cuda:0"]
