"""Real models with shared weights give what they give in plain Python."""

import pytest
import torch
import torch_deploy

from tests.e2e.examples.transformers_code import Embedder, Writer, from_shared, from_state_dict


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


def test_a_model_built_around_shared_tensors_is_whole_or_refused(pool):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    plain = Embedder(name)
    for parameter in plain.model.parameters():  # As shared does: alignment changes the last bit.
        parameter.data = parameter.data.clone()
    inputs = plain.tokenizer("Many interpreters, one process.", return_tensors="pt")
    with pool.replicate(from_shared, (name,)) as model:
        for output in model.call_all(**inputs):
            torch.testing.assert_close(dict(output), dict(plain.model(**inputs)), rtol=0, atol=0)
        assert model.memory().private_bytes == 0
    with pytest.raises(ValueError, match=r"left embeddings\.position_ids on the meta device"):
        pool.replicate(from_state_dict, (name,))


def test_padded_calls_equal_the_calls_alone(pool):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    plain = Embedder(name)
    # The longest has as many tokens as pooler_output is wide, which must not be taken for a length.
    texts = ["a fine film " * 100, "dull " * 382, ["one long night " * 90, "it ends"]]
    inputs = [plain.tokenizer(text, padding=True, return_tensors="pt") for text in texts]
    pad = torch_deploy.Pad(dict.fromkeys(inputs[0], 0), trim=["last_hidden_state", "hidden_states"])
    with pool.replicate(Embedder, (name,), share="parameters") as embedder:
        batched, before = embedder.attr("model").batched(3, 3600, pad=pad), pool.stats().batches
        futures = [batched.submit(**each, output_hidden_states=True) for each in inputs]
        for each, future in zip(inputs, futures, strict=True):
            found, alone = future.result(), plain.model(**each, output_hidden_states=True)
            assert type(found) is type(alone) and found.pooler_output is found["pooler_output"]
            torch.testing.assert_close(dict(found), dict(alone), rtol=1e-4, atol=1e-4)
        assert pool.stats().batches == before + 1


def test_padding_on_the_left_with_positions_equals_the_calls_alone(pool):
    name = "distilbert/distilgpt2"
    plain = Writer(name)
    inputs = [plain.tokenizer(text, return_tensors="pt") for text in ("Once", "It was a dark")]
    for each in inputs:
        each["position_ids"] = each.attention_mask.cumsum(1) - 1
    pad = torch_deploy.Pad(dict.fromkeys(inputs[0], 0), "left", trim=["logits"])
    with pool.replicate(Writer, (name,)) as writer:
        batched = writer.attr("model").batched(2, 3600, pad=pad)
        futures = [batched.submit(**each, use_cache=False) for each in inputs]
        for each, future in zip(inputs, futures, strict=True):
            alone = plain.model(**each).logits
            torch.testing.assert_close(future.result().logits, alone, rtol=1e-4, atol=1e-4)


def test_seeded_generation_with_tied_weights(pool):
    name = "distilbert/distilgpt2"
    expected = Writer(name)("Once upon a time", 7)
    with pool.replicate(Writer, (name,), share="parameters") as model:
        assert all(torch.equal(each, expected) for each in model.call_all("Once upon a time", 7))
        assert not torch.equal(model("Once upon a time", 8), expected)
