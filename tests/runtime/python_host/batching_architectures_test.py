"""Stock architectures answer in a padded batch as they do for each call alone."""

import queue

import pytest
import torch
import torch_deploy

from tests.runtime.python_host import batching_architectures_code as code
from tests.runtime.python_host.batching_code import log

FILL = {"input_ids": 0, "attention_mask": 0}
# The sides on which each may be padded. On the others, padding changes its answers.
SIDES = {
    **dict.fromkeys(["albert", "bert", "deberta-v2", "distilbert", "electra"], "right"),
    **dict.fromkeys(["gpt2", "mobilebert", "mpnet", "roberta"], "right"),
    **dict.fromkeys(["bloom", "llama", "opt", "qwen2"], "left right"),
    **dict.fromkeys(["convbert", "fnet", "funnel", "nystromformer"], ""),
}


@pytest.fixture(scope="module")
def records():
    return queue.SimpleQueue()


@pytest.fixture(scope="module")
def pool(records):
    with torch_deploy.Pool(1, log_sink=records.put) as opened:
        yield opened


@pytest.fixture
def run_padded(pool, records):
    """Returns each call with its answer, and the warnings that calls run apart."""

    def run(model, pad, **options):
        torch.manual_seed(0)
        batched, answered = model.batched(3, 3600, pad=pad), []
        for lengths in (8, 10, 12), (7, 12, 9), (16, 11, 20):
            texts = [torch.randint(3, 99, (1, length)) for length in lengths]
            calls = [dict(input_ids=x, attention_mask=torch.ones_like(x), **options) for x in texts]
            futures = [batched.submit(**call) for call in calls]
            answered += zip(calls, [future.result() for future in futures], strict=True)
        pool.submit(log, "end").result()
        messages = iter(lambda: records.get(timeout=60).message, "end")
        return answered, [message for message in messages if "run apart" in message]

    return run


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("name", SIDES)
def test_hidden_states(pool, run_padded, name, side):
    with pool.replicate(code.load, (name,)) as model:
        answered, warnings = run_padded(model, torch_deploy.Pad(FILL, side, ["last_hidden_state"]))
        for call, answer in answered:
            alone = model(**call)
            rounding = 1e-4 * alone.last_hidden_state.abs().max().item()
            torch.testing.assert_close(dict(answer), dict(alone), atol=rounding, rtol=0)
    assert len(warnings) == (side not in SIDES[name]), warnings


@pytest.mark.parametrize("keeps_prompt", [False, True])
@pytest.mark.parametrize("do_sample", [False, True])
@pytest.mark.parametrize("side", ["left", "right"])
def test_generate(pool, run_padded, side, do_sample, keeps_prompt):
    with pool.replicate(code.Writer, ("gpt2",)) as writer:
        pad = torch_deploy.Pad(FILL, side)
        answered, warnings = run_padded(writer, pad, do_sample=do_sample, keeps_prompt=keeps_prompt)
        for call, answer in answered:
            drawn = slice(None, -3 if do_sample else None)
            assert answer[:, drawn].tolist() == writer(**call)[:, drawn].tolist()
    assert len(warnings) == (keeps_prompt or side == "right"), warnings


@pytest.mark.parametrize("precision", ["weights", "autocast"])
def test_the_rounding_of_bfloat16_keeps_no_calls_apart(pool, run_padded, precision):
    with pool.replicate(code.Scorer, (precision,)) as scorer:
        answered, warnings = run_padded(scorer, torch_deploy.Pad(FILL))
        for call, answer in answered:
            torch.testing.assert_close(answer, scorer(**call), atol=0.02, rtol=0)
    assert warnings == []
