"""CUDA graphs: the option of replicate, and captures beside interpreters that serve."""

import pytest
import torch
import torch_deploy

from tests.python_host import graphs_code as code


def make_request(rows=2):
    return torch.randn(rows, 8, 32, device="cuda")


@torch.no_grad()
def expected(request, scale=1.0):
    return code.Model()(request, scale)["states"]


def assert_close(actual, wanted):
    torch.testing.assert_close(actual, wanted, atol=1e-4, rtol=1e-4)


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
    assert model.attr("python_runs").get() == 2 * 3
    assert model.attr("calls").get().item() == len(cases)


def test_replays_a_module_that_the_replica_holds(pool):
    holder = pool.replicate(code.Holder, cuda_graphs=True)
    for request in [make_request() for _ in range(4)]:
        assert_close(holder.call_all(request.cpu())[0].cuda(), expected(request))
    assert holder.attr("model.python_runs").get() == 2


def test_replays_a_model_of_transformers(pool):
    model, plain = pool.replicate(code.bert, cuda_graphs=True), code.bert()
    for ids in torch.randint(1000, (4, 2, 16), device="cuda"):
        answer = model.call_all(input_ids=ids)[0]
        assert_close(answer["last_hidden_state"], plain(input_ids=ids).last_hidden_state)


@pytest.mark.parametrize(
    "flaw", ["reads a value", "waits for the device", "ruins the capture", "changes its argument"]
)
def test_what_cannot_be_captured_runs_eagerly_and_says_so(flaw):
    records = []
    with torch_deploy.Pool(log_sink=records.append) as pool:
        model = pool.replicate(code.Model, (flaw,), cuda_graphs=True)
        for request in [make_request() for _ in range(4)]:
            assert_close(model(request)["states"], expected(request))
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
