"""Reads from a CUDA graph which memory it uses, whoever launched its kernels."""

import array
import ctypes
import functools
from collections.abc import Iterator
from ctypes import byref, c_int, c_size_t, c_void_p

from _torch_deploy_guest.devices import driver

# The driver's CUgraphNodeType.
_KERNEL, _MEMCPY, _MEMSET, _CHILD_GRAPH = 0, 1, 2, 4
_BUFFER_POINTER, _BUFFER_SIZE = 1, 2
# More than the parameters of a copy or a fill take.
_ENOUGH_BYTES = 256


class _KernelNode(ctypes.Structure):
    _fields_ = (
        ("function", c_void_p),
        ("launch_sizes", ctypes.c_uint * 7),
        ("arguments", ctypes.POINTER(c_void_p)),
        ("extra", ctypes.POINTER(c_void_p)),
        ("kernel", c_void_p),
        ("context", c_void_p),
    )


def captured_words(stream: int) -> list[int]:
    """Every 8 bytes of the arguments of all that the stream has captured, as sorted numbers.

    Those that are addresses are among them.
    """
    status, graph = c_int(), c_void_p()
    outputs = byref(status), None, byref(graph), None, None
    driver.call("cuStreamGetCaptureInfo_v2", c_void_p(stream), *outputs)
    data = b"".join(each[: len(each) // 8 * 8] for each in _arguments_in(graph))
    return sorted(set(array.array("Q", data)))


def _arguments_in(graph: c_void_p) -> Iterator[bytes]:
    count, kind, sizes_of = c_size_t(), c_int(), functools.cache(_sizes_of_parameters)
    driver.call("cuGraphGetNodes", graph, None, byref(count))
    nodes = (c_void_p * count.value)()
    if count.value:
        driver.call("cuGraphGetNodes", graph, nodes, byref(count))
    for node in map(c_void_p, nodes):
        driver.call("cuGraphNodeGetType", node, byref(kind))
        if kind.value == _KERNEL:
            launch = _KernelNode()
            driver.call("cuGraphKernelNodeGetParams_v2", node, byref(launch))
            if launch.arguments:
                sizes = sizes_of(launch.function, launch.kernel)
                yield from map(ctypes.string_at, launch.arguments[: len(sizes)], sizes)
            elif launch.extra:
                yield _packed_arguments(launch.extra)
        elif kind.value in (_MEMCPY, _MEMSET):
            parameters = ctypes.create_string_buffer(_ENOUGH_BYTES)
            name = "Memcpy" if kind.value == _MEMCPY else "Memset"
            driver.call(f"cuGraph{name}NodeGetParams", node, parameters)
            yield parameters.raw
        elif kind.value == _CHILD_GRAPH:
            child = c_void_p()
            driver.call("cuGraphChildGraphNodeGetGraph", node, byref(child))
            yield from _arguments_in(child)


def _sizes_of_parameters(function: int | None, kernel: int | None) -> list[int]:
    ask = getattr(driver.library(), "cuFuncGetParamInfo" if function else "cuKernelGetParamInfo")
    sizes, offset, size = list[int](), c_size_t(), c_size_t()
    while not ask(c_void_p(function or kernel), c_size_t(len(sizes)), byref(offset), byref(size)):
        sizes.append(size.value)
    return sizes


def _packed_arguments(extra: "ctypes._Pointer[c_void_p]") -> bytes:
    """`extra` has keys and values in turn, up to a null key."""
    found, at = {}, 0
    while extra[at]:
        found[extra[at]], at = extra[at + 1], at + 2
    return ctypes.string_at(
        found[_BUFFER_POINTER], c_size_t.from_address(found[_BUFFER_SIZE]).value
    )
