"""Runs on the installed wheel."""

import importlib.util
import sys

import my_ops


def test_each_file_has_the_name_that_it_has_under_bazel():
    assert my_ops.describe() == "hello 42"
    assert my_ops.__file__.startswith(sys.prefix)
    assert not importlib.util.find_spec("common")


def test_what_the_wheel_does_not_require_is_absent():
    assert importlib.util.find_spec("torch")
    assert not importlib.util.find_spec("cloudpickle")
