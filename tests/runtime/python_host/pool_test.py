"""The Python host, in a process that has imported torch already."""

import asyncio
import concurrent.futures
import ctypes
import gc
import operator
import os
import threading
import time
import weakref

import numpy
import pytest
import torch
import torch_deploy

from tests.runtime.cpp_host import guest_code


def take_events(pool):
    return [event for each in pool.lookup(guest_code.take_events).call_all() for event in each]


def test_is_an_executor(shared_pool):
    assert isinstance(shared_pool, concurrent.futures.Executor)
    assert list(shared_pool.map(operator.mul, range(50), range(50))) == [n * n for n in range(50)]
    futures = [shared_pool.submit(int, "ff", base=16) for _ in range(3)]
    assert [each.result() for each in concurrent.futures.as_completed(futures)] == [255] * 3
    assert shared_pool.submit(os.readlink, "/proc/self").result() == str(os.getpid())
    assert len({id(None), *shared_pool.lookup(id).call_all(None)}) == 3


def test_releases_the_hosts_gil_while_it_waits(shared_pool):
    reading, writing = os.pipe()
    threading.Timer(0.2, os.write, (writing, b"x")).start()
    assert shared_pool.lookup("os:read")(reading, 1) == b"x"


def test_a_lease_says_how_to_call_a_function(shared_pool):
    with shared_pool.acquire() as lease:
        with pytest.raises(TypeError, match=r"lease.local\(pool.lookup\(function\)\)"):
            lease.lookup(abs)
        assert lease.local(shared_pool.lookup(abs))(-1) == 1


def test_works_with_asyncio(shared_pool):
    async def main():
        loop = asyncio.get_running_loop()
        answers = await asyncio.gather(
            loop.run_in_executor(shared_pool, abs, -1), shared_pool.submit(abs, -2)
        )
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(shared_pool.submit(guest_code.spin), 0.5)
        return answers, [item async for item in shared_pool.lookup(range).stream(3)]

    take_events(shared_pool)
    assert asyncio.run(main()) == ([1, 2], [0, 1, 2])
    assert take_events(shared_pool) == ["interrupted"]


def test_lent_tensors_and_arrays_cross_without_a_copy_inside_containers(shared_pool):
    tensor, array = torch.arange(6.0).reshape(2, 3).t(), numpy.arange(5)[::-2]
    tensor, array = torch_deploy.lend(tensor), torch_deploy.lend(array)
    back = shared_pool.submit(
        guest_code.echo, {"a": [tensor, tensor], "b": (array, {1, 2})}
    ).result()
    assert back["a"][0] is back["a"][1]
    assert (back["a"][0].data_ptr(), back["a"][0].stride()) == (tensor.data_ptr(), tensor.stride())
    assert numpy.shares_memory(back["b"][0], array)
    assert (back["b"][0].tolist(), back["b"][1]) == ([4, 2, 0], {1, 2})
    shared_pool.submit(operator.setitem, array, 0, 9).result()
    assert array[0] == 9


def test_other_tensors_arrive_equal(shared_pool):
    echo = shared_pool.lookup(guest_code.echo)
    parameter = echo(torch.nn.Parameter(torch.ones(2)))
    assert type(parameter) is torch.nn.Parameter
    trained = torch.ones(2, requires_grad=True) * 2
    with torch.no_grad():
        assert not echo(trained).requires_grad
    assert torch.equal(echo(torch.eye(2).to_sparse()).to_dense(), torch.eye(2))
    assert echo(numpy.array(["a", "b"])).tolist() == ["a", "b"]


def test_a_lent_argument_is_let_go_once_nobody_uses_it(shared_pool):
    array, freed = numpy.ones(3), threading.Event()
    weakref.finalize(array, freed.set)
    view = shared_pool.lookup(guest_code.echo)(torch_deploy.lend(array))
    del array
    assert not freed.wait(0.1)
    del view
    assert freed.wait(60)


def test_exceptions_keep_their_type_and_traceback(pool):
    with pytest.raises(KeyError, match="bad key") as raised:
        pool.submit(guest_code.fail, "bad key").result()
    assert "raise KeyError(message)" in str(raised.value.__cause__)
    with pytest.raises(torch_deploy.GuestError, match="SystemExit: 3"):
        pool.lookup("sys:exit")(3)
    with pytest.raises(ModuleNotFoundError, match="Add the target that has it"):
        pool.lookup("no_such_module:name")
    with pytest.raises(ValueError, match="this one fails"):
        pool.replicate(guest_code.Counter, kwargs={"fail_in": 1})
    assert pool.lookup(guest_code.count_alive).call_all() == [0, 0]


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((1, {"k": [threading.Lock()]}), {}, r"args\[1\]\['k'\]\[0\], a lock, cannot cross"),
        ((), {"key": (each for each in ())}, r"kwargs\['key'\], a generator, cannot cross"),
        ((torch.nn.ReLU(),), {}, r"args\[0\], a ReLU, cannot cross.*replicate"),
    ],
)
def test_a_value_that_cannot_cross_names_its_type_and_place(shared_pool, args, kwargs, message):
    with pytest.raises(TypeError, match=message):
        shared_pool.submit(print, *args, **kwargs)


def test_what_cannot_be_pickled_comes_back_as_a_handle(shared_pool):
    with shared_pool.acquire_at(1) as python:
        python.exec("import threading, torch")
        result = python.eval("{'n': 1, 'lock': threading.Lock(), 'model': torch.nn.ReLU()}")
    assert result["n"] == 1
    assert result["lock"].attr("acquire")() is True
    assert shared_pool.submit(operator.methodcaller("locked"), result["lock"]).result() is True
    assert result["model"](torch.tensor(-1.0)) == 0
    with torch_deploy.Pool(1) as other, pytest.raises(ValueError, match="another pool"):
        other.submit(id, result["lock"])


def test_deadlines_and_cancellation(pool):
    spin = pool.lookup(guest_code.spin)
    with pytest.raises(TimeoutError):
        spin.with_options(timeout=0.1)()
    future = spin.submit()
    assert future.running()
    assert future.cancel(interrupt=True)
    assert concurrent.futures.wait([future]).done == {future}
    with pytest.raises(concurrent.futures.CancelledError):
        future.result()
    assert pool.lookup(abs).call_all(-1) == [1, 1]
    stats = pool.stats()
    assert (stats.calls, stats.errors, stats.timeouts, stats.cancellations) == (4, 2, 1, 1)


def test_a_deadline_does_not_cut_an_import_short(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import time\nfor _ in range(50): time.sleep(0.01)\nwhole = 1"
    )
    with torch_deploy.Pool(1, python_paths=[tmp_path]) as pool, pool.acquire() as python:
        with pytest.raises(TimeoutError):
            python.exec("import slow, sys\nwhile True: pass", timeout=0.2)
        assert python.eval("__import__('sys').modules['slow'].whole") == 1


def test_a_full_queue_refuses_and_shutdown_cancels_or_finishes_the_rest():
    pool = torch_deploy.Pool(1, queue_limit=1)
    running, waiting = pool.submit(time.sleep, 1), pool.submit(abs, -1)
    with pytest.raises(torch_deploy.QueueFull, match="its limit is 1"):
        pool.submit(abs, -2)
    assert pool.try_acquire() is None
    pool.shutdown(cancel_futures=True)
    assert (running.result(0), waiting.cancelled()) == (None, True)
    with pytest.raises(torch_deploy.PoolClosed):
        pool.submit(abs, -3)


def test_a_stream_has_back_pressure_and_frees_its_interpreter(shared_pool):
    take_events(shared_pool)
    stream = shared_pool.lookup(guest_code.count_up).stream(1000)
    assert [next(stream), next(stream)] == [0, 1]
    assert shared_pool.stats().busy_interpreters == 1
    del stream
    assert take_events(shared_pool) == [0, 1, "closed"]
    with pytest.raises(ValueError, match="broken item"):
        list(shared_pool.lookup(guest_code.count_up).stream(5, fail_at=2))


def test_reload_under_load_loses_no_request(shared_pool):
    model = shared_pool.replicate(guest_code.Counter, (1,))
    before = [model.submit(0.002) for _ in range(200)]
    model.reload((2,))
    after = [model.submit() for _ in range(20)]
    assert [each.result() for each in before + after] == [1] * 200 + [2] * 20


def test_batches_join_only_calls_that_fit_together(pool):
    take_events(pool)
    batched = pool.lookup(guest_code.double_rows).batched(max_batch=4, max_wait=3600)
    calls = [
        (torch.ones(1, 2), 0),
        (torch.ones(2, 2), 0),
        (torch.ones(1, 2), 5),
        (-torch.ones(3), 0),
    ]
    futures = [batched.submit(rows, offset=offset) for rows, offset in calls]
    assert futures[1].result()["doubled"].tolist() == [[2, 2], [2, 2]]
    assert futures[2].result()["doubled"].tolist() == [[7, 7]]
    assert str(futures[3].exception()) == "negative input"
    assert (take_events(pool), pool.stats().batches) == ([1, 2, 1, 3], 1)


def test_options_reach_the_interpreters():
    records = []
    options = {"intra_op_threads": 2, "inference_mode": True, "log_sink": records.append}
    with torch_deploy.Pool(1, devices=torch.device("cpu"), **options) as pool:
        assert pool.lookup("torch:get_num_threads")() == 2
        assert pool.lookup("torch:is_inference_mode_enabled")()
        pool.submit(guest_code.warn, "hot").result()
    assert records == [torch_deploy.LogRecord(0, 30, "model", "hot")]


def test_bad_options_name_the_valid_ones(shared_pool):
    with pytest.raises(ValueError, match='Choose "parameters" or None'):
        shared_pool.replicate(dict, share="weights")
    with pytest.raises(TypeError, match=r"args must be a tuple, such as \(path,\)"):
        shared_pool.replicate(dict, args="weights.pt")
    with pytest.raises(ValueError, match="at least 1"):
        torch_deploy.Pool(0)


def test_a_pool_lives_as_long_as_its_objects():
    counter = torch_deploy.Pool(1).replicate(guest_code.Counter, (4,))
    gc.collect()
    assert counter() == 4


def test_cudnn_attention_is_off_unless_asked_for():
    for asked in (True, False):
        with torch_deploy.Pool(**{"cudnn_attention": True} if asked else {}) as pool:
            assert pool.lookup("torch.backends.cuda:cudnn_sdp_enabled")() is asked


def test_cuda_connections_are_checked_and_leave_the_environment_as_it_was(pool):
    with pytest.raises(ValueError, match="cuda_connections must be between 1 and 32"):
        torch_deploy.Pool(cuda_connections=33)
    assert not ctypes.CDLL(None).getenv(b"CUDA_DEVICE_MAX_CONNECTIONS")


def test_cuda_graphs_need_a_module_and_change_nothing_on_the_cpu(shared_pool):
    with pytest.raises(ValueError, match="the dict that the factory returned neither is one"):
        shared_pool.replicate("builtins:dict", cuda_graphs=True)
    relu = shared_pool.replicate("torch.nn:ReLU", cuda_graphs=True)
    assert [relu(torch.tensor([-1.0, 2.0])).tolist() for _ in range(4)] == [[0, 2]] * 4


@pytest.mark.parametrize(
    "first_use",
    [
        "torch.export.export(torch.nn.LayerNorm(2), (torch.ones(2),))",
        "torch._refs.add",
        "import torch._meta_registrations",
    ],
)
def test_save_memory_postpones_what_only_tracing_needs(first_use):
    with torch_deploy.Pool(save_memory=True) as pool:
        python = pool.acquire()
        python.exec("import sys, torch; ones = torch.ones(2, requires_grad=True)")
        python.exec("(ones * 3).sum().backward()")
        assert python.eval("ones.grad").tolist() == [3, 3]
        assert not python.eval("{'torch._meta_registrations', 'torch.export'} & set(sys.modules)")
        assert python.eval("torch.distributions.Normal(2.0, 1.0).mean.item()") == 2
        python.exec(first_use)
        assert python.eval("torch.ones(4, device='meta').roll(1).cummax(0)[0].numel()") == 4
        assert python.eval("len(sys.modules['torch._meta_registrations'].meta_table)") > 100


def test_a_later_pool_without_save_memory_gets_the_whole_of_torch():
    for saves in (True, False):
        with torch_deploy.Pool(save_memory=saves) as pool:
            python = pool.acquire()
            python.exec("import sys, torch")
            assert python.eval("'torch._meta_registrations' in sys.modules") is not saves
