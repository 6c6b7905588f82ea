"""Work grows no faster than what is asked for. These count it; //benchmarks:growth times it."""

import gc
import threading

import torch_deploy

from tests.runtime.python_host.waiting_test import blocked


def count_full_collections():
    return gc.get_stats()[2]["collections"]


def test_replicas_that_are_dropped_together_share_one_collection():
    with torch_deploy.Pool(1) as pool:
        objects = [pool.replicate(dict) for _ in range(50)]
        before = pool.submit(count_full_collections).result()
        with blocked(pool):
            del objects
        assert pool.submit(count_full_collections).result() - before == 1


class Counted:
    picklings = 0

    def __reduce__(self):
        Counted.picklings += 1
        return int, ()


class Holder:
    def __init__(self, shared):
        self.shared, self.lock = shared, threading.Lock()


def many_handles(count):
    shared, Counted.picklings = [Counted() for _ in range(count)], 0
    return [[shared, Holder(shared)] for _ in range(count)]


def test_each_part_of_a_result_with_handles_is_pickled_a_few_times():
    with torch_deploy.Pool(1) as pool:
        result = pool.submit(many_handles, 300).result()
        assert all(shared is result[0][0] for shared, _ in result)
        assert pool.lookup(f"{__name__}:Counted.picklings").get() <= 3 * 300
