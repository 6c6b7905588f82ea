"""Tests for asan_test.py to run."""

import ctypes

import torch

from tests.rules.extension.asan import overflow

element = ctypes.CDLL(overflow.__file__).element


def test_within_bounds():
    assert [element(2), element(-1), torch.ones(2).sum().item()] == [3, -1, 2]


def test_past_the_end():
    element(3)
