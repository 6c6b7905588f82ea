"""CUDA tensors between the host's own torch and the interpreters'."""

import time

import pytest
import torch
import torch_deploy

from tests.runtime.cpp_host import gpu_code


def test_a_tensor_crosses_after_the_hosts_kernels_and_without_a_copy_if_lent(pool):
    add = pool.lookup("torch:add")
    add.call_all(gpu_code.late_full(0), 1)
    assert add(gpu_code.late_full(2), 1).tolist() == [3] * 4
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = gpu_code.late_full(4)
        assert add(tensor, 1).tolist() == [5] * 4
    assert pool.lookup("torch:t")(torch_deploy.lend(tensor)).data_ptr() == tensor.data_ptr()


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


def test_a_snapshot_follows_the_named_stream_and_precedes_later_writes(pool):
    stream = torch.cuda.Stream()
    late_copy = pool.lookup(gpu_code.late_copy).with_options(cuda_stream=stream)
    late_copy.call_all(gpu_code.late_full(0))
    with torch.cuda.stream(stream):
        tensor = gpu_code.late_full(4)
    future = late_copy.submit(tensor)
    with torch.cuda.stream(stream):
        tensor.fill_(5)
        assert future.result().tolist() == [4] * 4


def test_a_named_stream_counts_for_a_call_with_only_cpu_tensors(pool):
    stream = torch.cuda.Stream()
    late_upload = pool.lookup(gpu_code.late_upload).with_options(cuda_stream=stream)
    late_upload.call_all(torch.ones(4))
    stream.synchronize()
    result = late_upload(torch.full((4,), 3.0))
    assert not stream.query()
    with torch.cuda.stream(stream):
        assert result.tolist() == [3] * 4


@pytest.mark.parametrize("names_stream", [False, True])
def test_pinned_memory_is_not_reused_while_its_copy_is_queued(names_stream):
    with torch_deploy.Pool(1) as pool:
        upload = pool.lookup(gpu_code.keep_late_upload)
        upload(torch.ones(4))
        if names_stream:
            upload = upload.with_options(cuda_stream=torch.cuda.Stream())
        upload(torch_deploy.lend(torch.full((4,), 3.0).pin_memory()))
        time.sleep(0.05)
        reusing = [torch.full((4,), -1.0).pin_memory() for _ in range(10)]
        assert pool.lookup(f"{gpu_code.__name__}:kept").get()[-1].tolist() == [3] * 4
        del reusing


def test_a_pinned_result_is_whole(pool):
    pool.lookup(gpu_code.late_download).call_all(1)
    assert pool.lookup(gpu_code.late_download)(3).tolist() == [3] * 4


def test_no_cuda_stream_survives_an_interrupted_call_or_leaks_from_a_paused_one():
    with torch_deploy.Pool(1) as pool:
        identity = pool.lookup(gpu_code.identity)
        before = identity()
        with pytest.raises(TimeoutError):
            pool.lookup(gpu_code.spin_on_another_stream).with_options(timeout=0.5)()
        assert identity() == before
        for value, inside in pool.lookup(gpu_code.fill_on_another_stream).stream():
            assert inside != before == identity() and value.tolist() == [2] * 4
