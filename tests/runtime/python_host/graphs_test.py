"""CUDA graphs: the option of replicate, and captures beside interpreters that serve."""

import random

import pytest
import torch
import torch_deploy
from torch_deploy import Pad

from tests.runtime.python_host import graphs_code as code


def make_request(rows=2):
    return torch.randn(rows, 8, 32, device="cuda")


@torch.no_grad()
def expected(request, scale=1.0):
    return code.Model()(request, scale)["states"]


def assert_close(actual, wanted):
    torch.testing.assert_close(actual, wanted, atol=1e-4, rtol=1e-4)


def graph_counts(pool):
    return pool.stats().graph_calls, pool.stats().graph_replays


def test_replays_each_signature_with_new_values(pool):
    model = pool.replicate(code.Model, share="parameters", cuda_graphs=True)
    cases = [
        (make_request(rows), scale)
        for _ in range(4)
        for rows, scale in ((1, 1.0), (3, 1.0), (1, 2.0))
    ]
    answers = [model.call_all(request, scale=scale) for request, scale in cases]
    for (request, scale), each in zip(cases, answers, strict=True):
        for answer in each:
            assert answer["name"] == "model"
            assert_close(answer["states"], expected(request, scale))
    assert model.attr("python_runs")() == 3 * 3  # two eager calls and a capture
    assert model.attr("calls").get().item() == len(cases)
    assert graph_counts(pool) == (pool.size * len(cases), pool.size * (len(cases) - 3))


def test_replays_a_module_that_the_replica_holds(pool):
    holder = pool.replicate(code.Holder, cuda_graphs=True)
    for request in [make_request() for _ in range(4)]:
        assert_close(holder.call_all(request.cpu())[0].cuda(), expected(request))
    assert holder.attr("model.python_runs")() == 3


def test_replays_a_model_of_transformers(pool):
    model, plain = pool.replicate(code.bert, cuda_graphs=True), code.bert()
    for ids in torch.randint(100, (4, 2, 16), device="cuda"):
        answer = model.call_all(input_ids=ids)[0]
        assert_close(answer["last_hidden_state"], plain(input_ids=ids).last_hidden_state)


def test_a_replay_follows_the_modules_python_state(pool):
    model, request = pool.replicate(code.Adapters, cuda_graphs=True), make_request()
    for name, scale in [("a", 2), ("b", 3)] * 3:
        model.attr("choose").call_all(name)
        assert_close(model.call_all(request), [request * scale] * pool.size)
    assert graph_counts(pool) == (6 * pool.size, 4 * pool.size)
    model.attr("choose").call_all("a")
    model.attr("move").call_all(5.0)
    for _ in range(3):
        assert_close(model.call_all(request), [request * 5] * pool.size)


def test_a_forward_that_changes_its_python_state_runs_eagerly_and_says_so():
    records, request = [], make_request()
    with torch_deploy.Pool(log_sink=records.append) as pool:
        model = pool.replicate(code.Model, ("counts its steps",), cuda_graphs=True)
        for step in range(1, 20):
            assert_close(model(request)["states"] / step, expected(request))
        assert graph_counts(pool) == (19, 0)
    assert ["Python state" in record.message for record in records] == [True]


def make_tokens(rows, length):
    ids = torch.randint(2, 100, (rows, length), device="cuda")
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


TOKENS = Pad({"input_ids": 1, "attention_mask": 0}, trim=["last_hidden_state"])
KINDS = ["bert", "distilbert", "roberta", "albert", "electra", "deberta-v2"]


@pytest.mark.parametrize("arguments", [*zip(KINDS), ("bert", "eager")], ids="-".join)
def test_after_a_warm_up_every_padded_batch_of_a_stock_model_replays(arguments):
    records, rng, plain = [], random.Random(0), code.bert(*arguments)
    calls = [make_tokens(rng.randint(1, 3), rng.randint(1, 48)) for _ in range(60)]
    with torch_deploy.Pool(2, log_sink=records.append) as pool:
        model = pool.replicate(code.bert, arguments, cuda_graphs=True)
        batched = model.batched(4, max_rows=6, pad=TOKENS)
        batched.call_all(**make_tokens(1, 48))
        for call, future in zip(calls, [batched.submit(**call) for call in calls], strict=True):
            assert_close(dict(future.result()), dict(plain(**call)))
        batches, counts = pool.stats().batches, graph_counts(pool)
    assert [record.message for record in records] == []
    assert counts[0] == counts[1] >= batches


def test_a_long_batch_replays_a_smaller_graph_in_turns():
    plain, pad = code.Running(None), Pad({"x": 0}, trim=[0])
    with torch_deploy.Pool() as pool:
        batched = pool.replicate(code.Running, (None,), cuda_graphs=True).batched(64, 0, pad=pad)
        batched.call_all(torch.ones(1, 256, device="cuda"))
        shapes = [(rows, length) for rows in (16, 17, 33, 64) for length in (65, 200, 256)]
        for shape in shapes:
            request = torch.randn(shape, device="cuda")
            assert_close(batched(request), plain(request))
        assert graph_counts(pool) == (len(shapes), len(shapes))


def test_a_modules_graphs_take_the_memory_of_the_largest():
    requests = [torch.randn(rows, 1 << 20, device="cuda") for rows in range(16, 8, -1)]
    with torch_deploy.Pool(1) as pool:
        model, reserved = pool.replicate(code.Running, cuda_graphs=True), []
        for request in requests * 3:
            torch.testing.assert_close(model(request), request.cumsum(1), atol=0.1, rtol=0)
            reserved.append(pool.lookup(code.memory_in_use)())
        assert graph_counts(pool)[1] == 2 * len(requests)
    assert reserved[-1] <= reserved[len(requests)] + requests[0].nbytes


def test_a_model_that_waits_replays_its_large_parts():
    records, plain = [], code.Filtering()
    with torch_deploy.Pool(log_sink=records.append) as pool:
        model = pool.replicate(code.Filtering, cuda_graphs=True)
        for request in [make_request() for _ in range(10)]:
            assert_close(model(request), plain(request))
        # The whole's capture fails after its second call, so the third is the backbone's first.
        assert graph_counts(pool) == (2 + 8, 7)
    assert [record.message for record in records if "runs without" in record.message] == []


def test_buckets_serve_a_function_that_tokenizes_and_need_no_warm_up():
    plain, rng = code.Tokenizing(), random.Random(0)
    texts = ["".join(rng.choices("abcdef", k=rng.randint(1, 50))) for _ in range(100)]
    with torch_deploy.Pool() as pool:
        batched = pool.replicate(code.Tokenizing, cuda_graphs=True).batched(2, pad=TOKENS)
        for text, future in zip(texts, [batched.submit([text]) for text in texts], strict=True):
            assert_close(future.result(), plain([text]))
        calls, replays = graph_counts(pool)
        assert calls > replays > calls / 2


@pytest.mark.parametrize(
    ("flaw", "side", "reason"),
    [
        (None, "left", None),
        ("counts the padding", "right", "changes its answer"),
        ("halves the length", "right", "cannot be cut back"),
    ],
)
def test_buckets_that_would_change_an_answer_are_refused(flaw, side, reason):
    records, pad = [], Pad({"x": 0}, side, trim=[] if flaw else [0])
    with torch_deploy.Pool(log_sink=records.append) as pool:
        batched = pool.replicate(code.Running, (flaw,), cuda_graphs=True).batched(4, 0, pad=pad)
        batched.call_all(torch.ones(1, 40, device="cuda"))
        for length in (5, 20, 33):
            request = torch.randn(3, length, device="cuda")
            assert_close(batched(request), code.Running(flaw)(request))
        assert graph_counts(pool) == (3, 0 if flaw else 3)
    assert [reason in record.message for record in records] == [True] * bool(flaw)


@pytest.mark.parametrize(
    "flaw", ["reads a value", "waits for the device", "ruins the capture", "changes its argument"]
)
def test_what_cannot_be_captured_runs_eagerly_and_says_so(flaw):
    records = []
    with torch_deploy.Pool(log_sink=records.append) as pool:
        model = pool.replicate(code.Model, (flaw,), cuda_graphs=True)
        for request in [make_request() for _ in range(4)]:
            wanted = expected(request + (flaw == "changes its argument"))
            assert_close(model(request)["states"], wanted)
        assert model.attr("calls").get().item() == 4
        assert pool.lookup(code.random_sum)() > 0
    [record] = records
    assert "Model runs without a CUDA graph" in record.message


def test_captures_by_hand_beside_interpreters_that_allocate_and_synchronize(pool):
    request = make_request()
    disturbing = pool.submit(code.disturb, 3)
    capturing = [pool.submit(code.capture_repeatedly, request, 10) for _ in range(pool.size - 1)]
    for future in capturing:
        for answer in future.result():
            assert_close(answer, expected(request))
    assert disturbing.result() > 10


def test_reduce_overhead_captures_beside_them_too(pool):
    request = make_request()
    compiling = [pool.submit(code.compile_and_replay, request) for _ in range(pool.size - 1)]
    while not all(future.done() for future in compiling):
        pool.lookup(code.disturb)(0.5)
    for future in compiling:
        answer, graph_count = future.result()
        assert graph_count == 1
        assert_close(answer, (request @ request.mT).sin() + 1)


def test_parameters_that_a_factorys_graph_holds_are_not_merged(pool):
    request = make_request()
    model = pool.replicate(code.CapturedInFactory, (request,), share="parameters")
    assert model.memory().private_bytes > pool.size * 30_000
    for answer in model.call_all():
        assert_close(answer, expected(request))


@pytest.mark.parametrize(("how", "times"), [("by hand", 2), ("in a context", 30)])
def test_a_deadline_during_a_capture_leaves_the_gate_open(pool, how, times):
    pool.lookup(code.random_sum).call_all()
    for attempt in range(times):
        with pytest.raises(TimeoutError):
            pool.lookup(code.spin_in_a_capture).with_options(timeout=0.1 + attempt / 1000)(how)
        for rounds, is_random in pool.lookup(code.count_rounds_in).call_all(0.01):
            assert rounds and is_random
