"""A batched call returns what that call alone returns."""

import collections
import dataclasses

import numpy
import pytest
import torch
import torch_deploy

from tests.interpreter import guest_code
from tests.python_host import batching_code as code

NEVER = 3600


@pytest.fixture
def records():
    return []


@pytest.fixture
def pool(records):
    with torch_deploy.Pool(1, log_sink=records.append) as opened:
        opened.submit(code.take_sizes).result()
        yield opened


def describe(value):
    if isinstance(value, torch.Tensor | numpy.ndarray):
        return type(value), value.dtype, tuple(value.shape), value.tolist()
    if isinstance(value, BaseException):
        return type(value), str(value)
    if dataclasses.is_dataclass(value):
        return type(value), describe(vars(value))
    if isinstance(value, collections.abc.Mapping):
        return type(value), describe([*value.items(), *getattr(value, "__dict__", {}).items()])
    return (type(value), *map(describe, value)) if isinstance(value, list | tuple) else value


def outcome(future):
    return describe(future.exception() or future.result())


def make_call(rng, shapes, has_batch_args):
    values = [[rng.randint(0, 99) for _ in range(3)] for _ in range(rng.randint(0, 3))]
    x = torch.tensor(values, dtype=rng.choice([torch.float32] * 5 + [torch.float64])).reshape(-1, 3)
    if len(x) and rng.random() < 0.05:
        x[0, 0] = -1
    x = rng.choice([x] * 6 + [x[:, :2], x.numpy()])
    shifts = [0] * 9 + [[1], [2], [1] * len(x), torch.tensor(1.0), torch.tensor(2.0)]
    shifts += [torch.ones(2), torch.zeros(2)] * has_batch_args
    options = {"scale": rng.choice([1] * 9 + [True, 1.0, 0.0, -0.0]), "shift": rng.choice(shifts)}
    shape = rng.choice(shapes)
    return (
        ((x, shape), options) if rng.random() < 0.8 else ((), {"x": x, "shape": shape, **options})
    )


def test_generated_mixes_of_calls_equal_the_calls_alone(pool, seeded):
    alone, joined = pool.lookup(code.transform), []

    def check(rng):
        batch_args, count = rng.choice([None, ["x"], [0]]), rng.randint(1, 12)
        batched = alone.batched(count, NEVER, batch_args=batch_args, retry_alone=True)
        shapes = rng.sample(list(code.SHAPES), rng.randint(1, 2))
        calls = [make_call(rng, shapes, batch_args is not None) for _ in range(count)]
        futures = [batched.submit(*args, **kwargs) for args, kwargs in calls]
        found = list(map(outcome, futures))
        joined.append(len(pool.submit(code.take_sizes).result()) < count)
        assert found == [outcome(alone.submit(*args, **kwargs)) for args, kwargs in calls]
        pool.submit(code.take_sizes).result()

    seeded(check, 200)
    assert sum(joined) > len(joined) / 3


def run_together(pool, function, calls, **options):
    batched = pool.lookup(function).batched(len(calls), NEVER, **options)
    return [future.exception() or future.result() for future in [batched.submit(*c) for c in calls]]


def test_a_list_beside_other_rows_is_an_option_only_by_batch_args(pool, records):
    calls = [(["red green blue"], [word]) for word in ("red", "blue", "red")]
    expected = [["green blue"], ["red green"], ["green blue"]]
    for options, sizes in ({}, [1, 1, 1]), ({}, [1, 1, 1]), ({"batch_args": "texts"}, [2, 1]):
        assert run_together(pool, code.without, calls, **options) == expected
        assert pool.submit(code.take_sizes).result() == sizes
    pool.close()
    assert ["batch_args" in record.message for record in records] == [True]


def test_each_caller_keeps_its_order_of_keys(pool):
    first = {"age": torch.tensor([30]), "height": torch.tensor([180])}
    second = {"height": torch.tensor([160]), "age": torch.tensor([40])}
    found = run_together(pool, code.table, [(first,), (second,), (first,)])
    assert [each.tolist() for each in found] == [[[30, 180]], [[160, 40]], [[30, 180]]]
    assert pool.submit(code.take_sizes).result() == [2, 1]


def test_a_list_of_outputs_is_split_unless_it_could_be_the_rows(pool):
    found = run_together(pool, code.heads, [(torch.tensor([n]), 3) for n in (10, 20)])
    assert [[head.item() for head in each] for each in found] == [[10, 11, 12], [20, 21, 22]]
    for error in run_together(pool, code.heads, [(torch.tensor([n]), 2) for n in (10, 20)]):
        assert isinstance(error, ValueError) and "Return outputs in a tuple" in str(error)


@pytest.mark.parametrize("function", [guest_code.echo, code.unbound])
def test_a_callers_rows_hold_nobody_elses(pool, function):
    for result in run_together(pool, function, [(torch.ones(1, 5),)] * 3):
        assert result[0].untyped_storage().nbytes() == 5 * 4


def test_a_failed_batch_runs_once_and_tells_no_caller_of_anothers_data(pool, records):
    billing = pool.replicate(code.Billing)
    batched = billing.batched(2, NEVER)
    orders = [{"who": "alice", "price": 3}], [{"who": "bob", "price": "bob's secret"}]
    for future in [batched.submit(each) for each in orders]:
        error = future.exception()
        assert error.type == "ValueError" and "retry_alone" in error.message
        assert "secret" not in f"{error} {error.__cause__} {error.__context__}"
    assert billing.attr("charged").get() == ["alice", "bob"]
    pool.close()
    assert ["bob's secret" in record.message for record in records] == [True]


def test_retry_alone_starts_from_the_callers_own_arguments(pool):
    batched = pool.replicate(code.Billing).batched(2, NEVER, retry_alone=True)
    alice, bob = [batched.submit([{"who": "", "price": price}]) for price in (3, "x")]
    assert alice.result() == [300] and isinstance(bob.exception(), ValueError)


def test_an_attribute_of_a_batched_object_is_batched(pool):
    method = pool.replicate(code.Billing).batched(3, NEVER).attr("batch_size")
    futures = [method.submit(torch.zeros(1)) for _ in range(3)]
    assert [future.result().item() for future in futures] == [3] * 3


def test_a_batch_starts_early_before_an_idle_pool_would_refuse_a_call():
    with torch_deploy.Pool(1, queue_limit=2) as pool:
        batched = pool.lookup("torch:neg").batched(8, NEVER)
        futures = [batched.submit(torch.tensor([n])) for n in (1, 2, 3)]
        assert [future.result().item() for future in futures] == [-1, -2, -3]


def test_a_batch_is_interrupted_once_nobody_waits_for_it(pool):
    batched = pool.lookup(code.spin).batched(2, NEVER)
    first, second = batched.submit([1]), batched.submit([2])
    assert first.cancel(interrupt=True) and second.running()
    assert second.cancel(interrupt=True)
    assert pool.submit(abs, -1).result(60) == 1


@pytest.mark.parametrize("batch_args", [[], [1.5], [-1]])
def test_bad_batch_args_are_named(pool, batch_args):
    with pytest.raises(ValueError, match="batch_args"):
        pool.lookup(len).batched(batch_args=batch_args)


def test_batch_args_that_a_call_lacks_are_named(pool):
    with pytest.raises(ValueError, match=r"have none\. batch_args names"):
        pool.lookup(code.without).batched(1, batch_args="text")(["a"], ["b"])
