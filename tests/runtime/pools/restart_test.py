"""restart() and max_tasks_per_child give the pool new interpreters, and no call fails for it."""

import itertools
import multiprocessing
import os
import py_compile
import threading
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch_deploy

from tests.runtime.pools import models_code, torch_code
from tests.runtime.pools.waits_code import LONG, eventually

MODEL = """
import atexit, pathlib
from edited.helper import VERSION

class Model:
    def __init__(self):
        assert VERSION > 0, "no such version"
        atexit.register(self.log_end)

    def log_end(self):
        with open(pathlib.Path(__file__).with_name("ends"), "a") as file:
            file.write(str(VERSION))

    def __call__(self):
        return VERSION

    def stream(self):
        while True:
            yield VERSION

def version():
    return VERSION
"""


@pytest.fixture
def write(tmp_path):
    (tmp_path / "edited").mkdir()
    (tmp_path / "edited/model.py").write_text(MODEL)
    (tmp_path / "edited/ends").touch()

    def write_helper(source):
        path = tmp_path / "edited/helper.py"
        path.write_text(source)
        os.utime(path, (1e9, 1e9))  # So the bytecode of the first version passes for current.
        return path

    py_compile.compile(write_helper("VERSION = 1"))
    return write_helper


@pytest.fixture
def editable(tmp_path, write):
    with torch_deploy.Pool(2, devices="cpu", python_paths=tmp_path) as opened:
        yield opened


def test_edited_code_comes_in_under_load_and_broken_code_does_not(editable, write, threads):
    model, is_over = editable.replicate("edited.model:Model"), threading.Event()
    version_of = editable.lookup("edited.model:version")

    def call():
        seen = [1]
        while not is_over.is_set():
            seen.append(model())
        return seen

    callers = [threads.submit(call) for _ in range(2)]
    try:
        for version in (2, 3):
            for broken, error in [("VERSION = (", SyntaxError), ("VERSION = 0", AssertionError)]:
                write(broken)
                with pytest.raises(error):
                    editable.restart()
                assert model.call_all() == version_of.call_all() == [version - 1] * 2
            write(f"VERSION = {version}")
            editable.restart()
            assert model.call_all() == version_of.call_all() == [version] * 2
    finally:
        is_over.set()
    assert all(each.result() == sorted(each.result()) for each in callers)


def test_a_function_that_no_longer_imports_fails_the_restart(editable, write):
    version_of = editable.lookup("edited.model:version")
    assert version_of.call_all() == [1, 1]
    write("VERSION = (")
    with pytest.raises(SyntaxError):
        editable.restart()
    assert version_of.call_all() == [1, 1]


def test_the_old_ones_end_after_their_streams_and_leases(editable, write, tmp_path):
    model, ends = editable.replicate("edited.model:Model"), tmp_path / "edited/ends"
    with editable.acquire_at(0) as python, model.attr("stream").stream() as stream:
        handle = python.eval("lambda: 1")
        assert next(stream) == 1
        write("VERSION = 2")
        editable.restart()
        assert (model.call_all(), next(stream), python.local(model)()) == ([2, 2], 1, 1)
        with pytest.raises(torch_deploy.InterpreterLost, match="replaced before that object"):
            python.local(editable.replicate(dict)).get()
        assert ends.read_text() == ""
    eventually(lambda: ends.read_text() == "11")
    with pytest.raises(torch_deploy.InterpreterLost, match="in a restart"):
        handle()
    editable.close()
    assert ends.read_text() == "1122"


def test_it_returns_while_calls_and_coroutines_go_on_and_close_waits_for_them(lone, gate):
    model = lone.replicate(models_code.Model, concurrency=2)
    awaiting = model.attr("in_thread").submit(gate.wait)
    eventually(lambda: model.attr("active").get())
    blocked = lone.submit(gate.wait)
    lone.restart()
    assert (model.attr("later")(2, 0.01), awaiting.done(), blocked.done()) == (4, False, False)
    gate.open()
    lone.close()
    assert (awaiting.result(0), blocked.result(0)) == ("done", None)


def test_it_repeats_the_initializer_and_the_updates_and_no_call_all():
    with torch_deploy.Pool(initializer=models_code.initialize, initargs=["first"]) as pool:
        model = pool.replicate(models_code.Model)
        model.attr("add").update(1)
        model.attr("add").call_all(10)
        pool.lookup(models_code.initialize).update("last")
        pool.restart()
        pool.resize(2)
        assert model.call_all(1) == [3, 3]
        expected = {"order": ["first", "factory", "last"]}
        assert pool.lookup(models_code.get_settings).call_all() == [expected] * 2


def test_no_update_is_lost_or_repeated_meanwhile(pool, threads):
    model, is_over = pool.replicate(models_code.Model, (0,)), threading.Event()

    def add():
        for count in itertools.count(1):
            model.attr("add").update(1)
            if is_over.wait(0.001):
                return count

    adding = [threads.submit(add) for _ in range(2)]
    try:
        pool.restart()
        pool.resize(3)
        pool.restart()
    finally:
        is_over.set()
    total = sum(each.result() for each in adding)
    assert model.call_all(1) == [total] * 3


def test_it_brings_back_an_interpreter_that_could_not_be_replaced():
    with torch_deploy.Pool(max_tasks_per_child=1, log_sink=lambda record: None) as pool:
        pool.lookup(models_code.set_up).call_all(colour="red")
        assert pool.submit(abs, -1).result() == 1
        with pytest.raises(torch_deploy.InterpreterLost, match=r"set_up.*update"):
            pool.submit(abs, -1).result(LONG)
        pool.restart()
        assert (pool.stats().failure, pool.submit(abs, -1).result()) == (None, 1)


def test_a_joiner_with_other_code_is_refused(editable, write):
    model = editable.replicate("edited.model:Model")
    write("VERSION = 1")
    editable.resize(3)
    write("VERSION = 2")
    with pytest.raises(torch_deploy.PoolError, match=r"helper\.py has changed.*Restart the pool"):
        editable.resize(4)
    assert model.call_all() == [1, 1, 1]


def test_the_loaders_of_shared_values_run_again(lone, tmp_path):
    adapter = lone.replicate(torch_code.Adapter, (tmp_path / "log", 0))
    lone.restart()
    lone.resize(2)
    assert (len(set(adapter.call_all())), (tmp_path / "log").read_text()) == (1, "loaded\n" * 2)


@pytest.mark.parametrize("limit", [1, 3])
def test_max_tasks_per_child_equals_a_process_pools(limit):
    options = {"max_workers": 1, "max_tasks_per_child": limit}
    options |= {"initializer": models_code.initialize, "initargs": ["first"]}
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(mp_context=spawn, **options) as processes:
        expected = [processes.submit(models_code.note, number).result() for number in range(5)]
    with torch_deploy.Pool(**options) as pool:
        futures = [pool.submit(models_code.note, number) for number in range(5)]
    assert [future.result(0) for future in futures] == expected


def test_a_worn_out_interpreter_keeps_its_stream_and_its_lease():
    with torch_deploy.Pool(max_tasks_per_child=1) as pool:
        model = pool.replicate(models_code.Model)
        model.attr("add").update(1)
        with model.attr("count").stream("a") as stream:
            assert [(next(stream)[1], model(1)) for _ in range(2)] == [(0, 3), (1, 3)]
        with pool.acquire() as python:
            python.exec("kept = 1")
            assert python.eval("kept") == 1
        with pool.acquire() as python:
            assert not python.eval("'kept' in globals()")
