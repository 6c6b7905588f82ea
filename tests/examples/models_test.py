"""Real models with shared weights give what they give in plain Python."""

import pytest
import torch
import torch_deploy

from tests.examples.transformers_code import Embedder, Writer


@pytest.fixture(scope="module")
def pool():
    with torch_deploy.Pool(2) as opened:
        yield opened


def test_embedding_model_returns_its_hidden_states(pool):
    name, text = "sentence-transformers/all-MiniLM-L6-v2", "Many interpreters, one process."
    plain = Embedder(name)
    expected = plain(text)
    with pool.replicate(Embedder, (name,), share="parameters") as model:
        for output in model.call_all(text):
            assert len(output.hidden_states) == 7
            torch.testing.assert_close(dict(output), dict(expected), rtol=0, atol=0)
        weight_bytes = sum(each.nbytes for each in plain.model.parameters())
        assert model.memory().shared_bytes >= weight_bytes


def test_seeded_generation_with_tied_weights(pool):
    name = "distilbert/distilgpt2"
    expected = Writer(name)("Once upon a time", 7)
    with pool.replicate(Writer, (name,), share="parameters") as model:
        assert all(torch.equal(each, expected) for each in model.call_all("Once upon a time", 7))
        assert not torch.equal(model("Once upon a time", 8), expected)
