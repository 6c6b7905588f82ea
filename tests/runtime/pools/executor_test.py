"""What a batch job takes from ProcessPoolExecutor."""

import dataclasses
import itertools
import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch_deploy

from tests.runtime.pools import models_code

NOTEBOOK = """
import dataclasses, torch_deploy

@dataclasses.dataclass
class Point:
    x: int

class Odd(Exception):
    pass

SCALE = 3
def scale(point):
    return Point(helper(point.x))
def helper(x):
    if x < 0:
        raise Odd(x)
    return x * SCALE

with torch_deploy.Pool() as pool:
    assert pool.submit(scale, Point(2)).result() == Point(6)
    assert type(pool.submit(scale, Point(-1)).exception()) is Odd
    SCALE = 4
    assert list(pool.map(helper, [1, 2], chunksize=2)) == [4, 8]
    assert pool.replicate(Point, (5,)).attr("x").get() == 5
print("done")
"""


def outcomes(results):
    seen = []
    try:
        seen.extend(results)
    except ZeroDivisionError as error:
        seen.append(repr(error))
    return seen


@pytest.mark.parametrize("chunksize", [1, 2, 7, 100])
def test_map_equals_a_process_pools(chunksize):
    options = {"max_workers": 2, "initializer": models_code.initialize, "initargs": ["first"]}
    spawn = multiprocessing.get_context("spawn")
    found = []
    for executor in (
        ProcessPoolExecutor(mp_context=spawn, **options),
        torch_deploy.Pool(**options),
    ):
        with executor:
            lists = [([], []), (range(30), range(1, 20)), (range(30), range(-11, 9))]
            maps = [executor.map(divmod, *each, chunksize=chunksize) for each in lists]
            found.append([*map(outcomes, maps), executor.submit(models_code.get_settings).result()])
    assert found[0] == found[1]


def test_the_initializer_runs_first_also_in_those_that_join():
    with torch_deploy.Pool(initializer=models_code.initialize, initargs=("first",)) as pool:
        model = pool.replicate(models_code.Model)
        pool.resize(2)
        expected = {"order": ["first", "factory"]}
        assert pool.lookup(models_code.get_settings).call_all() == [expected] * 2
        assert model(1) == 2
    with pytest.raises(ValueError, match="invalid literal"):
        torch_deploy.Pool(initializer=int, initargs=["x"])


@pytest.mark.parametrize("chunksize", [1, 3])
def test_an_endless_generator_is_read_only_as_far_as_the_buffer(pool, chunksize):
    numbers = itertools.count()
    results = pool.map(abs, numbers, chunksize=chunksize, buffersize=4)
    assert list(itertools.islice(results, 60)) == list(range(60))
    assert next(numbers) == 60 + 4 * chunksize


def test_results_come_before_the_error_of_the_items(pool):
    items = (1 // number for number in (1, 1, 1, 0))
    results = pool.replicate(models_code.Model).map(items, buffersize=2)
    assert outcomes(results)[:3] == [2, 2, 2]


@pytest.mark.parametrize("limit", [0, 2])
@pytest.mark.parametrize("buffersize", [None, 50])
def test_map_waits_for_room(limit, buffersize):
    with torch_deploy.Pool(2, queue_limit=limit) as pool:
        model = pool.replicate(models_code.Model)
        assert list(model.map(range(200), buffersize=buffersize)) == list(range(0, 400, 2))
        assert pool.stats().rejections == 0


def test_the_timeout_of_map_covers_the_wait_for_room(gate):
    with torch_deploy.Pool(1, queue_limit=0) as pool:
        pool.submit(gate.wait)
        with pytest.raises(TimeoutError):
            pool.map(abs, [1], timeout=0.05)
        gate.open()


def test_lambdas_closures_and_local_classes_cross(lone):
    @dataclasses.dataclass
    class Pair:
        first: int

    offset = 5
    assert lone.submit(lambda x: os.path.join("a", str(x + offset)), 1).result() == "a/6"
    assert lone.submit(sorted, [1, 3, 2], key=lambda x: -x).result() == [3, 2, 1]
    assert lone.replicate(lambda: models_code.Model(offset))(2) == 10
    assert lone.submit(lambda pair: Pair(pair.first + 1), Pair(1)).result() == Pair(2)


def test_a_notebooks_functions_and_classes_cross():
    printed = subprocess.run([sys.executable, "-c", NOTEBOOK], capture_output=True, text=True)
    assert printed.stdout == "done\n", printed.stderr


def test_an_initializer_or_update_that_changes_only_its_copy_is_refused(lone):
    @dataclasses.dataclass
    class Limits:
        most: int = 1

    settings, limits = {"scales": [1]}, Limits()
    with pytest.raises(TypeError, match="changes 'settings', but only its own copy"):
        torch_deploy.Pool(1, devices="cpu", initializer=lambda: settings["scales"].append(2))
    with pytest.raises(TypeError, match="changes 'limits'"):
        lone.lookup(lambda most: setattr(limits, "most", most)).update(2)
    lone.lookup(lambda: os.environ.update(SCALE=str(settings["scales"][0]))).update()
    assert lone.submit(os.getenv, "SCALE").result() == "1"


def test_a_function_that_would_lose_its_state_is_refused(lone):
    def remember():
        global remembered
        remembered = 1

    with pytest.raises(TypeError, match="assigns the global 'remembered'"):
        lone.submit(remember)
    with pytest.raises(TypeError, match=r"args\[1\], a lock"):
        lone.submit(print, lambda: 1, threading.Lock())


@pytest.mark.parametrize(
    "options",
    [
        {"max_workers": 0},
        {"max_workers": 1, "interpreters": 1},
        {"initializer": "name"},
        {"mp_context": multiprocessing.get_context("spawn")},
        {"max_tasks_per_child": 0},
    ],
)
def test_what_a_pool_cannot_honour_is_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        torch_deploy.Pool(**options)


@pytest.mark.parametrize("options", [{"chunksize": 0}, {"buffersize": 0}, {"buffersize": 1.5}])
def test_a_bad_option_of_map_is_named(lone, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        lone.map(abs, [1], **options)
