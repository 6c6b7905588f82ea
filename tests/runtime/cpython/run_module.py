"""Runs one module of CPython's regression tests, and logs each outcome as soon as it is known.

A test is logged as "died" when it begins, and tests that the log has already are left out. So after
a test that ends the process, the next run goes on with the rest.
"""

import ctypes
import importlib
import json
import os
import sys
import traceback
import unittest

LOG = os.environ["REGRESSION_LOG"]
PROCESS = os.getpid()


def log(name, outcome, details=""):
    if os.getpid() == PROCESS:
        with open(LOG, "a") as file:
            print(json.dumps([name, outcome, details]), file=file)


class Result(unittest.TestResult):
    def startTest(self, test):
        log(test.id(), "died")
        self.failures, self.errors, self.skipped = [], [], []

    def stopTest(self, test):
        if problems := self.failures + self.errors:
            log(test.id(), "failed", problems[0][1])
        else:
            log(test.id(), *(["skipped", self.skipped[0][1]] if self.skipped else ["passed"]))


def flatten(suite):
    for test in suite:
        yield from flatten(test) if isinstance(test, unittest.TestSuite) else [test]


def main():
    # Python 3.11 has the tests of ctypes inside that package.
    ctypes.__path__.append(os.environ["PYTHONPATH"].split(":")[-1] + "/ctypes_parts")
    sys.path.insert(0, os.environ["PYTHONPATH"].split(":")[-1])
    from test import support

    support.use_resources = []  # and so no network
    support.verbose = 0
    with open(LOG) as file:
        seen = {json.loads(line)[0] for line in file}
    name = os.environ["REGRESSION_MODULE"]
    try:
        suite = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(name))
    except Exception:
        log(name, "failed", traceback.format_exc())
    else:
        unittest.TestSuite(test for test in flatten(suite) if test.id() not in seen).run(Result())
    log("end", "passed")


main()
