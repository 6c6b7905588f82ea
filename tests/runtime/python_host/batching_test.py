"""A batched call returns what that call alone returns."""

import collections
import dataclasses
import queue
import time

import numpy
import pytest
import torch
import torch_deploy
from torch_deploy import Pad

from tests.runtime.cpp_host import guest_code
from tests.runtime.python_host import batching_code as code

NEVER = 3600


@pytest.fixture(scope="module")
def opened():
    records = queue.SimpleQueue()
    with torch_deploy.Pool(1, log_sink=records.put) as pool:
        yield pool, records


@pytest.fixture
def take_log(opened):
    """Returns the messages that have been logged since it was last called."""
    pool, records = opened

    def take():
        pool.submit(code.log, "end").result()
        return list(iter(lambda: records.get(timeout=60).message, "end"))

    return take


@pytest.fixture
def pool(opened, take_log):
    take_log()
    opened[0].submit(code.take_sizes).result()
    return opened[0]


def unseen(pool, function):
    """The function as an object of its own, of whose batches nothing is known yet."""
    return pool.replicate(guest_code.echo, (function,))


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
        expected = [outcome(alone.submit(*args, **kwargs)) for args, kwargs in calls]
        for _ in range(2):  # The first call of each kind runs alone.
            pool.submit(code.take_sizes).result()
            futures = [batched.submit(*args, **kwargs) for args, kwargs in calls]
            assert list(map(outcome, futures)) == expected
        joined.append(len(pool.submit(code.take_sizes).result()) < count)

    seeded(check, 200)
    assert sum(joined) > len(joined) / 4


def run_together(pool, function, calls, **options):
    """In one batch, after the first has also run alone."""
    function = function if isinstance(function, torch_deploy.Replicated) else unseen(pool, function)
    function.batched(1, **options).submit(*calls[0]).exception()
    pool.submit(code.take_sizes).result()
    batched = function.batched(len(calls), NEVER, **options)
    return [future.exception() or future.result() for future in [batched.submit(*c) for c in calls]]


def test_a_list_beside_other_rows_is_an_option_only_by_batch_args(pool, take_log):
    without = unseen(pool, code.without)
    calls = [(["red green blue"], [word]) for word in ("red", "blue", "red")]
    expected = [["green blue"], ["red green"], ["green blue"]]
    for options, sizes in ({}, [1, 1, 1]), ({}, [1, 1, 1]), ({"batch_args": "texts"}, [2, 1]):
        assert run_together(pool, without, calls, **options) == expected
        assert pool.submit(code.take_sizes).result() == sizes
    assert ["batch_args" in message for message in take_log()] == [True]


def test_each_caller_keeps_its_order_of_keys(pool):
    first = {"age": torch.tensor([30]), "height": torch.tensor([180])}
    second = {"height": torch.tensor([160]), "age": torch.tensor([40])}
    found = run_together(pool, code.table, [(first,), (second,), (first,)])
    assert [each.tolist() for each in found] == [[[30, 180]], [[160, 40]], [[30, 180]]]
    assert pool.submit(code.take_sizes).result() == [2, 1]


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_list_of_outputs_is_split_whatever_its_length(pool, count):
    found = run_together(pool, code.heads, [(torch.tensor([n]), count) for n in (10, 20)])
    expected = [list(range(n, n + count)) for n in (10, 20)]
    assert [[head.item() for head in each] for each in found] == expected


@pytest.mark.parametrize("count", [0, 1, 2, 3])
def test_a_list_for_each_row_is_split_whatever_their_lengths(pool, count):
    calls = [([f"{name} " * count],) for name in ("Acme", "Globex")]
    found = run_together(pool, code.entities, calls)
    assert pool.submit(code.take_sizes).result() == [2]
    assert found == [code.entities(*call) for call in calls]


def test_only_the_first_call_runs_alone_and_none_runs_twice(pool):
    batched = unseen(pool, code.entities).batched(4, NEVER)
    for _ in range(3):
        assert list(batched.map([["A"]] * 4)) == [[[{"word": "A"}]]] * 4
    assert pool.submit(code.take_sizes).result() == [1, 3, 4, 4]


@pytest.mark.parametrize("layers", [1, 2, 3])
@pytest.mark.parametrize("first_rows", [1, 2, 3])
def test_a_recurrent_state_never_passes_for_callers_rows(pool, layers, first_rows):
    model = pool.replicate(code.gru, (layers,))
    model.batched(1).submit(torch.ones(first_rows, 5, 4)).exception()
    for count in (2, 3, 2, 4):
        inputs = [torch.randn(1, 5, 4) for _ in range(count)]
        batched = model.batched(count, NEVER)
        for x, future in zip(inputs, [batched.submit(x) for x in inputs], strict=True):
            if error := future.exception():
                assert isinstance(error, ValueError) and "result[1]" in str(error)
            else:
                torch.testing.assert_close(future.result(), model(x))


@pytest.mark.parametrize("container", [code.Prediction, code.Slotted, code.Annotated])
@pytest.mark.parametrize("attribute", code.ATTRIBUTES)
def test_no_attribute_holds_other_callers_rows(pool, container, attribute):
    calls = [(torch.tensor([[n, 0.0]]), container, attribute) for n in (11, 22, 33)]
    for found, call in zip(run_together(pool, code.with_attribute, calls), calls, strict=True):
        if code.ATTRIBUTES[attribute][1]:
            assert describe(found.note) == describe(code.with_attribute(*call).note)
        else:
            assert isinstance(found, ValueError) and "result.note" in str(found)


@pytest.mark.parametrize("function", [guest_code.echo, code.unbound])
def test_a_callers_rows_hold_nobody_elses(pool, function):
    for result in run_together(pool, function, [(torch.ones(1, 5),)] * 3):
        assert result[0].untyped_storage().nbytes() == 5 * 4


def test_a_failed_batch_runs_once_and_tells_no_caller_of_anothers_data(pool, take_log):
    billing = pool.replicate(code.Billing)
    billing.batched(1)([{"who": "first", "price": 1}])
    batched = billing.batched(2, NEVER)
    orders = [{"who": "alice", "price": 3}], [{"who": "bob", "price": "bob's secret"}]
    for future in [batched.submit(each) for each in orders]:
        error = future.exception()
        assert error.type == "ValueError" and "retry_alone" in error.message
        assert "secret" not in f"{error} {error.__cause__} {error.__context__}"
    assert billing.attr("charged").get() == ["first", "alice", "bob"]
    assert ["bob's secret" in message for message in take_log()] == [True]


def test_retry_alone_starts_from_the_callers_own_arguments(pool):
    calls = [([{"who": "", "price": price}],) for price in (3, "x")]
    alice, bob = run_together(pool, pool.replicate(code.Billing), calls, retry_alone=True)
    assert alice == [300] and isinstance(bob, ValueError)


def test_an_attribute_of_a_batched_object_is_batched(pool):
    method = pool.replicate(code.Billing).batched(3, NEVER).attr("batch_size")
    futures = [method.submit(torch.zeros(1)) for _ in range(3)]
    assert [future.result().item() for future in futures] == [1, 2, 2]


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


def make_padded_call(rng, shape, has_weights):
    rows, length = rng.randint(1, 3), rng.choice([0, 1, 2, 3, 3, 4, 4, 9, 40])
    ids = torch.tensor([rng.randint(0, 99) for _ in range(rows * length)]).reshape(rows, length)
    ids, mask = ids.long(), torch.ones(rows, length, dtype=torch.bool)
    if rng.random() < 0.1:
        ids, mask = ids.numpy(), mask.numpy()
    weights = {"weights": torch.arange(rows) + rng.randint(1, 5)} if has_weights else {}
    if rng.random() < 0.9:
        return (ids, mask, shape), weights
    return (), {"ids": ids, "mask": mask, "shape": shape, **weights}


def submit_at_once(pool, batched, calls):
    """They all wait before any runs. The pool has one interpreter."""
    with pool.acquire():
        futures = [batched.submit(*args, **kwargs) for args, kwargs in calls]
        pool.submit(abs, 0)  # As this ends, the interpreter takes whatever waits.
    return futures


def test_generated_padded_batches_equal_the_calls_alone(pool, seeded):
    alone, seen = pool.lookup(code.over_positions), collections.Counter()

    def check(rng):
        shape, has_weights = rng.choice(list(code.PADDED_SHAPES)), rng.random() < 0.3
        trim, forgets_trim = code.PADDED_SHAPES[shape][1], rng.random() < 0.2
        fill = rng.choice([{"ids": 7, "mask": 0}, {0: 7, 1: False}])
        pad = Pad(fill, rng.choice(["left", "right"]), trim[1:] if forgets_trim else trim)
        max_rows, batch_args = rng.choice([None, 2, 5]), rng.choice([None, ["ids", "weights"]])
        batched = alone.batched(
            rng.randint(2, 8), NEVER, max_rows=max_rows, batch_args=batch_args, pad=pad
        )
        calls = [make_padded_call(rng, shape, has_weights) for _ in range(rng.randint(1, 10))]
        found = list(map(outcome, submit_at_once(pool, batched, calls)))
        sizes = pool.submit(code.take_sizes).result()
        assert all(rows <= max(max_rows, 3) for rows, _ in sizes if max_rows)
        for answer, (args, kwargs) in zip(found, calls, strict=True):
            assert answer == outcome(alone.submit(*args, **kwargs))
        real = sum(rows * length for rows, length in pool.submit(code.take_sizes).result())
        seen["padded"] += not forgets_trim and sum(rows * n for rows, n in sizes) > real
        seen["cases"] += 1

    seeded(check, 200)
    assert seen["padded"] > seen["cases"] / 3


def ones(*lengths, rows=1):
    return [((torch.ones(rows, length, dtype=torch.int8),), {}) for length in lengths]


def run_at_once(pool, function, calls, max_batch=8, **options):
    """Returns the outcomes, and what the function has noted."""
    function = function if isinstance(function, torch_deploy.Replicated) else unseen(pool, function)
    futures = submit_at_once(pool, function.batched(max_batch, NEVER, **options), calls)
    outcomes = [future.exception(60) or future.result() for future in futures]
    return outcomes, pool.submit(code.take_sizes).result()


def run_again(pool, function, calls, *args, **options):
    """As run_at_once, once this kind of batch is known."""
    function = unseen(pool, function)
    run_at_once(pool, function, calls, *args, **options)
    return run_at_once(pool, function, calls, *args, **options)


@pytest.mark.parametrize(("side", "short"), [("right", [1, -5, -5]), ("left", [-5, -5, 1])])
def test_the_function_sees_the_fill_on_its_side(pool, side, short):
    found, seen = run_again(pool, code.as_seen, ones(1, 3), pad=Pad({"ids": -5}, side, [0]))
    assert seen == [[short, [1, 1, 1]]]
    assert [each.untyped_storage().nbytes() for each in found] == [1, 3]


@pytest.mark.parametrize("are_texts", [False, True])
def test_the_oldest_call_goes_first_with_those_of_like_length(pool, are_texts):
    lengths = [900, 20, 100, 21, 101, 22, 102, 23, 103, 24]
    calls = [((["a" * n],), {}) for n in lengths] if are_texts else ones(*lengths)
    _, seen = run_again(pool, code.lengths_of, calls, 4, pad=Pad({"ids" if are_texts else 0: 0}))
    if are_texts:
        assert seen == [[900, 103], [20, 21, 22, 23], [100, 101, 102, 24]]
    else:
        assert seen == [[900] * 2, [23] * 4, [102] * 4]


@pytest.mark.parametrize("as_rows", [lambda count: ["a"] * count, lambda n: torch.ones(n, 1)])
def test_no_batch_has_more_than_max_rows_unless_one_call_does(pool, as_rows):
    calls = [((as_rows(count),), {}) for count in (2, 2, 3, 2, 9, 1)]
    _, seen = run_again(pool, code.lengths_of, calls, max_rows=4)
    assert list(map(len, seen)) == [4, 3, 2, 9, 1]


def test_max_rows_holds_where_the_host_has_measured_another_argument(pool):
    calls = [((), {"stop_words": ["a"], "texts": ["a b"] * 3})] * 3
    assert run_again(pool, code.without, calls, max_rows=6, batch_args=[0])[1] == [6, 3]


def test_a_batch_starts_once_it_has_max_rows(pool):
    batched = pool.lookup("torch:neg").batched(100, NEVER, max_rows=4)
    futures = [batched.submit(torch.ones(2)) for _ in range(2)]
    assert [future.result(60).tolist() for future in futures] == [[-1, -1]] * 2


def test_an_interpreter_that_finishes_takes_what_waits(pool):
    running = pool.submit(code.spin, [])
    while not running.running():
        time.sleep(0.001)
    waiting = pool.lookup("torch:neg").batched(100, NEVER).submit(torch.ones(1))
    running.cancel(interrupt=True)
    assert waiting.result(60).item() == -1


@pytest.mark.parametrize(
    ("function", "lengths", "pad", "reason"),
    [
        (code.like_bert, (2, 3, 2), Pad({0: 1}), "result has other values"),
        (code.like_bert, (2, 3, 2), Pad({0: 0, 1: 0}), "a call lacks 'attention_mask'"),
        (code.pairs, (2, 3), Pad({0: 0}, trim=[0]), "(1, 2, 3) when padded, but (1, 2, 2)"),
        (code.as_seen, (2, 3), Pad({0: 0}, trim=["typo"]), "cut back in Pad's trim"),
        (code.mean, (500, 501), Pad({0: 0}), "result is off by 0.002"),
        (code.mean_in_an_object, (2, 3), Pad({0: 0}), "result[0].mean is off by"),
        (code.noisy_mean, (2, 4), Pad({0: 0}), "result is off by"),
        (code.sum_of_pairs, (2, 3, 4), Pad({0: 0}), "result has other values"),
        (code.refusing_zeros, (2, 3), Pad({0: 0}), "raise ZeroDivisionError"),
    ],
)
def test_calls_that_padding_changes_run_apart(pool, take_log, function, lengths, pad, reason):
    calls, replica = ones(*lengths), unseen(pool, function)
    for _ in range(2):
        found, sizes = run_at_once(pool, replica, calls, pad=pad)
        for answer, (args, _) in zip(found, calls, strict=True):
            if function is code.noisy_mean:
                torch.testing.assert_close(answer, function(*args), atol=0.05, rtol=0)
            else:
                assert describe(answer) == describe(function(*args))
    assert [reason in message for message in take_log()] == [True]
    assert function is not code.like_bert or sizes == [2, 1]


def test_padding_is_checked_only_where_it_goes_far_beyond_what_has_been(pool):
    function, pad = unseen(pool, code.lengths_of), Pad({0: 0})
    for lengths, checked in [
        ((18, 20), [18]),
        ((18, 20), []),
        ((26, 30), []),
        ((18, 19, 20), [19]),
        ((15, 20), [15]),
        ((40, 41), [40]),
        ((33, 60), []),
    ]:
        _, seen = run_at_once(pool, function, ones(*lengths), pad=pad)
        assert seen == [*([length] for length in checked), [max(lengths)] * len(lengths)]


def test_a_function_that_pads_texts_itself_is_checked_too(pool, take_log):
    calls = [((["ab"],), {}), ((["a b"],), {})]
    found, _ = run_at_once(pool, code.padded_words, calls, pad=Pad({"ids": 0}))
    assert found == [[1], [2]]
    assert ["padding changes the answer" in message for message in take_log()] == [True]


@pytest.mark.parametrize("name", code.INEXACT)
def test_chance_and_rounding_do_not_keep_calls_apart(pool, take_log, name):
    calls = [((torch.rand(1, length), name), {}) for length in (31, 40, 60)]
    found, sizes = run_again(pool, code.inexact, calls, pad=Pad({0: 0}))
    assert (take_log(), sizes, list(map(len, found))) == ([], [3], [1] * 3)


def test_what_is_one_object_in_a_checked_result_stays_one(pool):
    found, _ = run_at_once(pool, code.twice, ones(2, 3), pad=Pad({0: 0}))
    assert [first is second for first, second in found] == [True, True]


def test_a_check_leaves_the_callers_arguments_as_they_were(pool):
    calls = [((*args, [10]), {}) for args, _ in ones(2, 3)]
    found, _ = run_at_once(pool, code.consuming, calls, pad=Pad({0: 0}), batch_args=[0])
    assert [each.item() for each in found] == [14, 16]


@pytest.mark.parametrize(
    ("function", "calls", "pad", "message"),
    [
        (code.lengths_of, ones(2, 3), Pad({0: 0}, trim=[0]), "trim names the result 0"),
        (code.as_seen, ones(2), Pad({0: 0.5}), "torch.int8 cannot hold"),
        (code.as_seen, ones(2), Pad({0: 128}), "torch.int8 cannot hold"),
        (code.as_seen, [((numpy.ones((1, 2), "f2"),), {})], Pad({0: -1e9}), "float16 cannot"),
        (code.as_seen, [((torch.ones(2),), {})], Pad({0: 0}), "has the shape (2,)"),
        (code.as_seen, [(([[1]],), {})], Pad({0: 0}), "is no tensor"),
    ],
)
def test_padding_that_cannot_be_right_is_refused(pool, function, calls, pad, message):
    for error in run_at_once(pool, function, calls, pad=pad)[0]:
        assert isinstance(error, ValueError) and message in str(error)


def test_a_result_in_a_reused_buffer_survives_the_check(pool):
    found, _ = run_at_once(pool, code.into_a_buffer, ones(2, 3), pad=Pad({0: 0}))
    assert [each.tolist() for each in found] == [[[2] * 3], [[3] * 3]]


@pytest.mark.parametrize(
    ("option", "value"),
    [("fill", bad) for bad in ({}, ["a"], {-1: 0}, {"a": "0"}, {"a": 2**60})]
    + [("side", "up"), ("trim", [1.5]), ("trim", None)],
)
def test_bad_values_of_pad_are_named(option, value):
    with pytest.raises(ValueError, match=option):
        Pad(**{"fill": {"a": 0}, option: value})


@pytest.mark.parametrize("options", [{"max_rows": 0}, {"max_rows": 1.5}, {"pad": {"a": 0}}])
def test_bad_values_of_batched_are_named(pool, options):
    with pytest.raises((ValueError, TypeError), match=f"{next(iter(options))} must"):
        pool.lookup(len).batched(**options)
