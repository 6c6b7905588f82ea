"""Code that is right in a spawned ProcessPoolExecutor is right in a Pool."""

import contextlib
import functools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import pytest
import torch_deploy

from tests.isolation import (  # noqa: F401
    directory_programs,
    environment_programs,
    locale_programs,
    lock_programs,
    reuse_programs,
    worker_programs,
)
from tests.isolation.table import PROGRAMS, Worker


def spawned():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def outcome(program, open_executor, folder):
    folder.mkdir()
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.chdir(folder))
        stack.enter_context(mock.patch.dict(os.environ))
        stack.callback(os.umask, os.umask(0o022))
        return program(lambda: Worker(stack.enter_context(open_executor())))


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_outcomes_agree(program, tmp_path):
    expected = outcome(program, spawned, tmp_path / "processes")
    assert expected is not None
    # With its own pattern, a program's pools get each other's interpreters, and no others.
    open_pool = functools.partial(torch_deploy.Pool, shared_libraries=program.__name__)
    assert outcome(program, open_pool, tmp_path / "interpreters") == expected
