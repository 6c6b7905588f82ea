"""CUDA tensors between the host's own torch and the interpreters'."""

import torch

from tests.interpreter import gpu_code


def test_a_tensor_crosses_without_a_copy_and_after_the_hosts_kernels(pool):
    add = pool.lookup("torch:add")
    add.call_all(gpu_code.late_full(0), 1)
    assert add(gpu_code.late_full(2), 1).tolist() == [3] * 4
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = gpu_code.late_full(4)
        assert add(tensor, 1).tolist() == [5] * 4
    assert pool.lookup("torch:t")(tensor).data_ptr() == tensor.data_ptr()


def test_a_named_stream_orders_the_result(pool):
    stream = torch.cuda.Stream()
    late_full = pool.lookup(gpu_code.late_full).with_options(cuda_stream=stream)
    late_full.call_all(0)
    result = late_full(6)
    assert not stream.query()
    with torch.cuda.stream(stream):
        assert result.tolist() == [6] * 4


def test_a_freed_result_is_not_reused_under_the_hosts_kernels(pool):
    with pool.acquire() as python:
        full = python.lookup("torch:full")
        result = full((4,), 1.0, device="cuda")
        copy = gpu_code.late_copy(result)
        del result
        full((4,), 2.0, device="cuda")
    assert copy.tolist() == [1] * 4
