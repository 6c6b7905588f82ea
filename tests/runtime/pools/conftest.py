import concurrent.futures
import os

import pytest
import torch_deploy

from tests.runtime.pools.waits_code import Gate


@pytest.fixture
def pool():
    with torch_deploy.Pool(2, devices="cpu") as opened:
        yield opened


@pytest.fixture
def lone():
    with torch_deploy.Pool(1, devices="cpu") as opened:
        yield opened


@pytest.fixture
def gate():
    """Ask for it after the pool, so that it opens before the pool closes."""
    made = Gate(*os.pipe())
    yield made
    made.open()


@pytest.fixture
def threads():
    with concurrent.futures.ThreadPoolExecutor() as executor:
        yield executor
