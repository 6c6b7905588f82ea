"""Gives memory that replicas no longer use back to the system."""

import ctypes
import gc

from _torch_deploy_guest.devices.chosen import device


def free_memory() -> None:
    gc.collect()
    trim_memory()


def trim_memory() -> None:
    device.free_cached_memory()
    ctypes.CDLL(None).malloc_trim(0)
