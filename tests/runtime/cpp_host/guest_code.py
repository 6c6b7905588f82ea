"""What the tests call inside interpreters."""

import collections
import contextlib
import ctypes
import logging
import os
import time
import weakref

import torch_deploy

events = []
alive = weakref.WeakSet()


def index():
    return torch_deploy.interpreter_index()


def index_beside(handle):
    return index()


def echo(value):
    return value


def describe(*args, **kwargs):
    return repr((args, kwargs))


def fail(message):
    raise KeyError(message)


def spin():
    try:
        while True:
            pass
    finally:
        events.append("interrupted")


def read_stubbornly(descriptor):
    while True:
        with contextlib.suppress(BaseException):
            return os.read(descriptor, 1)


def take_events():
    taken, events[:] = list(events), []
    return taken


def warn(text):
    logging.getLogger("model").warning("%s", text)


def meet(barrier):
    """PyDLL keeps the GIL, so nobody leaves unless everybody holds one at the same time."""
    library = ctypes.PyDLL(None)
    library.pthread_barrier_wait.argtypes = [ctypes.c_void_p]
    held_before = ctypes.pythonapi.PyGILState_Check()
    library.pthread_barrier_wait(barrier)
    return held_before, id(None)


class Counter:
    def __init__(self, start=0, *, fail_in=None):
        if fail_in == index():
            raise ValueError("this one fails")
        self.value = start
        self.cycle = self
        alive.add(self)

    def __call__(self, seconds=0):
        time.sleep(seconds)
        return self.value

    def add(self, amount):
        self.value += amount
        return self.value


def count_alive():
    return len(alive)


def count_up(limit, fail_at=None):
    try:
        for number in range(limit):
            if number == fail_at:
                raise ValueError("broken item")
            events.append(number)
            yield number
    finally:
        events.append("closed")


def with_row_sums(ids):
    return {"ids": ids, "sums": ids.sum(1)}


def double_rows(rows, offset=0):
    events.append(len(rows))
    if (rows < 0).any():
        raise ValueError("negative input")
    return {"doubled": rows * 2 + offset, "nothing": None}


def mixed_containers():
    import numpy

    point = collections.namedtuple("Point", "x y")
    return collections.OrderedDict(point=point(1, 2), scalar=numpy.float32(0.5), huge=2**70)


def use_torch():
    """The same operator name with a different body needs a dispatcher for each interpreter."""
    import numpy
    import torch

    own = index()

    @torch.library.custom_op("test::shift", mutates_args=())
    def shift(x: torch.Tensor) -> torch.Tensor:
        return x + own

    weight = torch.ones(3, requires_grad=True)
    (weight * (own + 1)).sum().backward()
    product = numpy.ones((4, 4)) @ numpy.full((4, 4), own)
    return torch.ops.test.shift(torch.zeros(1)).item(), weight.grad, product[0, 0]
