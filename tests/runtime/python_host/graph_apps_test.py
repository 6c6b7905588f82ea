"""With share_models(cuda_graphs=True), as the servers call it, a program answers as without it."""

import os

import pytest
import torch_deploy
from torch.testing import assert_close

from tests.runtime.python_host import graph_apps_code as code

DEVICE = os.environ.get("TEST_DEVICE", "cpu")


@pytest.fixture(scope="module")
def replayed_share():
    """Compares a program with itself in this process. Returns the share of calls that replayed."""
    with torch_deploy.Pool(1, devices=DEVICE) as pool:

        def run(program, *args):
            before = pool.stats()
            found = pool.submit(code.with_graphs, DEVICE, program, *args).result()
            assert_close(found, program(DEVICE, lambda: None, *args), atol=1e-3, rtol=1e-3)
            calls = pool.stats().graph_calls - before.graph_calls
            return (pool.stats().graph_replays - before.graph_replays) / (calls or 1)

        yield run


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("bert", "AutoModel"),
        ("distilbert", "AutoModelForSequenceClassification"),
        ("roberta", "AutoModelForTokenClassification"),
        ("gpt2", "AutoModelForSequenceClassification"),
        ("llama", "AutoModelForCausalLM"),
    ],
)
def test_a_stock_model_replays_on_texts_of_any_length(replayed_share, name, kind):
    assert replayed_share(code.stock_model, name, kind) > 0.75


@pytest.mark.parametrize("finish", code.FINISHES)
def test_a_model_that_padding_would_change_gives_its_own_answers(replayed_share, finish):
    assert replayed_share(code.wrapped, finish) > (0.1 if finish.endswith("rows") else 0.6)


@pytest.mark.parametrize("program", [code.embedder, code.threads, code.copies])
def test_a_program_replays(replayed_share, program):
    assert replayed_share(program) > 0.6


@pytest.mark.parametrize("program", [code.gradients, code.generation])
def test_what_a_replay_cannot_give_runs_eagerly(replayed_share, program):
    assert replayed_share(program) < 0.1


@pytest.mark.skipif(DEVICE == "cpu", reason="Weights move only on a GPU.")
def test_workers_share_and_then_replay_within_one_call():
    with torch_deploy.Pool(3) as pool:
        found = pool.lookup(code.with_graphs).call_all(DEVICE, code.wide_model)
        assert pool.stats().graph_replays == 3 * 9
    assert_close(found, [code.wide_model(DEVICE, lambda: None)] * 3)
