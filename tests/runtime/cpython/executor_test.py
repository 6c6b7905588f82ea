"""CPython's tests of ProcessPoolExecutor, with Pool. See regression_test for CPYTHON_LIB."""

import importlib
import multiprocessing
import os
import sys
import tempfile
import tomllib
import unittest
from pathlib import Path

import torch_deploy

DIFFERENCES = tomllib.loads(Path(__file__).with_name("executor_differences.toml").read_text())
# Left out: ExecutorDeadlockTest, which crashes workers, and FutureTests, which needs no executor.
MIXINS = """InitializerMixin FailingInitializerMixin ProcessPoolShutdownTest WaitTests
    AsCompletedTests ProcessPoolExecutorTest"""


class OurPool(torch_deploy.Pool):
    def __init__(self, *args, mp_context=None, **options):
        super().__init__(*args, **options)


class ForPool:
    executor_type = OurPool

    def get_context(self):
        return multiprocessing.get_context("spawn")

    def tearDown(self):
        self.executor.close(timeout=10)  # A case that fails may leave its calls blocked.


def cases():
    folder = tempfile.mkdtemp()
    os.symlink(Path(os.environ["CPYTHON_LIB"], "test"), Path(folder, "test"))
    sys.path.insert(0, folder)
    theirs = importlib.import_module("test.test_concurrent_futures")
    for name in MIXINS.split():
        bases = dict.fromkeys([getattr(theirs, name), theirs.ExecutorMixin, unittest.TestCase])
        kind = type(name, (ForPool, *bases), {"__module__": "theirs"})
        yield from unittest.defaultTestLoader.loadTestsFromTestCase(kind)


def test_only_the_known_cases_differ():
    failures, count = {}, 0
    for case in cases():
        case.run(result := unittest.TestResult())
        count += 1
        failures |= {
            case.id().partition(".")[2]: text for _, text in result.failures + result.errors
        }
    print(f"{count} cases, {len(failures)} differ", *failures.values(), sep="\n")
    assert sorted(failures) == sorted(name for each in DIFFERENCES.values() for name in each)
