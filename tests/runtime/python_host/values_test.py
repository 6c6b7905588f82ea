"""What crosses equals what pickle would deliver."""

import io
import pickle
import threading

import pytest
import torch
import torch_deploy

from tests.runtime.cpp_host import guest_code
from tests.runtime.python_host import values_code as code


class Pickler(pickle.Pickler):
    def reducer_override(self, value):
        """torch cannot load its own pickle of the storage of a recent dtype."""
        if type(value) is not torch.UntypedStorage:
            return NotImplemented
        return torch.Tensor._typed_storage, (torch.tensor(value.tolist(), dtype=torch.uint8),)


def through_pickle(value):
    Pickler(file := io.BytesIO(), protocol=4).dump(value)  # that of a process pool
    return pickle.loads(file.getvalue())


def test_generated_values_arrive_as_pickle_delivers_them(pool, seeded):
    describe = pool.lookup(code.describe_call)
    ways_back = [pool.lookup(code.make_value), pool.lookup(code.make_and_keep)]

    def check(rng):
        seeds = [rng.getrandbits(32) for _ in range(rng.randint(1, 3))]
        args = [code.make_value(seed) for seed in seeds]
        kwargs = {"again": args[0]} if rng.random() < 0.3 else {}
        sent = through_pickle((tuple(args), kwargs))
        expected = code.describe(sent)
        assert describe(*args, **kwargs) == expected
        if rng.random() < 0.2:
            assert describe.call_all(*args, **kwargs) == [expected] * 2
        expected = code.describe(through_pickle(args[0]))
        assert code.describe(rng.choice(ways_back)(seeds[0])) == expected

    seeded(check, 1000)


def test_generated_exceptions_arrive_as_pickle_delivers_them(pool, seeded):
    def check(rng):
        seed = rng.getrandbits(32)
        future = pool.submit(code.raise_exception, seed)
        with pytest.raises(BaseException) as raised:
            future.result()
        assert raised.value is future.exception() and not future.cancelled()
        assert "raise make_exception(seed)" in str(raised.value.__cause__)
        error = code.make_exception(seed)
        if type(error) is code.NeedsTwo:
            assert raised.value.type == "tests.runtime.python_host.values_code.NeedsTwo"
        else:
            assert code.describe(raised.value) == code.describe(through_pickle(error))

    seeded(check, 300)


class Text(str):
    pass


def nested(value, depth):
    for _ in range(depth):
        value = [value]
    return value


def test_built_in_data_keeps_its_ties_and_whatever_lies_in_it(pool):
    echo = pool.lookup(guest_code.echo)
    row, loop = [1.5, "\udc80", 2**70], {}
    loop["self"] = loop
    first, second, text = echo((row, row, Text("a")))
    assert first == row and first is second and type(text) is Text
    first, second = echo([row, row])
    assert first is second
    assert (back := echo(loop))["self"] is back
    with pool.acquire() as lease:
        lock = lease.eval("__import__('threading').Lock()")
        for value in nested(lock, 40), [*range(70_000), lock], {lock: 1}:
            assert "<Handle" in repr(echo(value))


def test_tensors_that_share_a_storage_still_do(pool):
    weight = torch.arange(12.0).reshape(4, 3)
    value = {"a": weight[1:], "b": weight[1:].t(), "c": torch.nn.Parameter(weight)[2].detach()}
    value["bits"] = weight.view(torch.int16)[3, 1:]
    back = pool.submit(guest_code.echo, value).result()
    assert len({each.untyped_storage().data_ptr() for each in back.values()}) == 1
    assert all(torch.equal(back[key], value[key]) for key in value)


def test_a_slice_takes_only_its_part_of_the_storage(pool):
    table = torch.arange(100_000.0).reshape(-1, 10)
    for part, size in (table[7], 40), (table[7:9, 2], 44), ([table[7], table[8]], 80):
        back = pool.submit(guest_code.echo, part).result()
        assert back[0].untyped_storage().nbytes() == size


def test_a_gradient_is_never_cut_in_silence(pool):
    weight = torch.ones(2, requires_grad=True)
    total = pool.lookup("torch:sum")
    for argument in (weight * 2, [weight * 2], torch_deploy.lend(weight * 2)):
        with pytest.raises(TypeError, match="has autograd history"):
            total(argument)
    for argument in (weight, torch.nn.Parameter(weight)):
        with pytest.raises(RuntimeError, match="gradients do not cross"):
            total(argument)
    with torch.no_grad():
        assert [total(weight).item(), total(weight.detach().requires_grad_()).item()] == [2, 2]
    trained = pool.replicate("torch.nn:Linear", (2, 1))
    assert not trained(torch.ones(2)).requires_grad


def lock_in_shared_lists():
    node = [threading.Lock()]
    node.append(node)
    for _ in range(200):
        node = [node, node]
    return node


def test_a_result_with_a_handle_keeps_its_containers_shared(pool):
    node = pool.submit(lock_in_shared_lists).result()
    for _ in range(200):
        assert node[0] is node[1]
        node = node[0]
    assert node[1] is node and node[0].attr("locked")() is False
