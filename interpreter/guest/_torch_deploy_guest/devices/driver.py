"""CUDA's driver, which all the interpreters share."""

import ctypes
import functools


@functools.cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def call(function: str, *arguments: object) -> None:
    if status := getattr(library(), function)(*arguments):
        raise RuntimeError(f"{function} failed with CUDA error {status}")
