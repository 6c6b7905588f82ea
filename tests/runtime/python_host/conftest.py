import itertools
import random
import time

import pytest
import torch_deploy


def pytest_addoption(parser):
    parser.addoption("--seconds", type=float, help="how long each generated test goes on")
    parser.addoption("--seed", type=int, default=0, help="that of its first case")


@pytest.fixture
def pool():
    with torch_deploy.Pool(2) as opened:
        yield opened


@pytest.fixture(scope="session")
def shared_pool():
    """Importing torch takes seconds. Tests that leave nothing behind use this pool."""
    with torch_deploy.Pool(2) as opened:
        yield opened


@pytest.fixture
def seeded(request):
    """Runs `check` on `count` seeded generators, or on as many as fit in --seconds."""
    seconds, first = request.config.getoption("seconds"), request.config.getoption("seed")

    def run(check, count):
        end = time.monotonic() + (seconds or 0)
        for seed in itertools.count(first):
            if time.monotonic() > end if seconds else seed == first + count:
                return print(f"{seed - first} cases")
            try:
                check(random.Random(seed))
            except BaseException as error:
                error.add_note(f"To repeat this case first: --test_arg=--seed={seed}")
                raise

    return run
