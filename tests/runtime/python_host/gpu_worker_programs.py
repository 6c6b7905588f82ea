"""Programs that use a GPU as a worker process may. A kernel that only waits shows their order."""

import asyncio
import concurrent.futures
import ctypes
import queue
import threading

import torch

from tests.runtime.cpp_host.gpu_code import late_full


def in_thread(function, *args):
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *args).result()


def thread_reads():
    return [in_thread(torch.Tensor.tolist, late_full(value)) for value in (1, 7)]


def thread_writes():
    return [in_thread(late_full, value).tolist() for value in (1, 7)]


def thread_of_asyncio():
    return asyncio.run(asyncio.to_thread(late_full(3).tolist))


def threads_pass_tensors_on():
    items = queue.Queue()
    producer = threading.Thread(target=lambda: [items.put(late_full(n)) for n in (1, 2)])
    producer.start()
    return [in_thread(lambda: items.get().tolist()) for _ in range(2)]


def driver_reads_on_the_default_stream():
    values, x = (ctypes.c_float * 4)(), late_full(5)
    ctypes.CDLL("libcuda.so.1").cuMemcpyDtoH_v2(values, ctypes.c_void_p(x.data_ptr()), 16)
    return list(values)


def torch_reads_what_the_default_stream_writes():
    with torch.cuda.stream(torch.cuda.default_stream()):
        x = late_full(6)
    return x.tolist()


def side_stream_waits_for_the_default_stream():
    x, side = late_full(8), torch.cuda.Stream()
    side.wait_stream(torch.cuda.default_stream())
    with torch.cuda.stream(side):
        return x.tolist()


def default_stream_is_synchronized():
    x, host = late_full(9), torch.zeros(4).pin_memory()
    host.copy_(x, non_blocking=True)
    torch.cuda.default_stream().synchronize()
    return host.tolist()


def forked_torchscript_reads():
    return torch.jit.wait(torch.jit.fork(torch.neg, late_full(2))).tolist()


def backward_runs_on_autograds_thread():
    x = torch.ones(4, device="cuda", requires_grad=True)
    (x * late_full(4)).sum().backward()
    return x.grad.tolist()


def cupy_reads_and_writes():
    import cupy

    x = late_full(3)
    cupy.asarray(x)[:] *= 2
    return x.tolist()


def generate_in_a_thread():
    """As every text streamer does."""
    import transformers

    torch.manual_seed(0)
    config = transformers.GPT2Config(n_embd=16, n_layer=1, n_head=2, initializer_range=1.0)
    model = transformers.GPT2LMHeadModel(config).cuda().eval()

    def generate(ids):
        return model.generate(ids, max_new_tokens=3, do_sample=False, pad_token_id=0).tolist()

    return [in_thread(generate, late_full(token).long()[None]) for token in (1, 7)]


PROGRAMS = [
    thread_reads,
    thread_writes,
    thread_of_asyncio,
    threads_pass_tensors_on,
    driver_reads_on_the_default_stream,
    torch_reads_what_the_default_stream_writes,
    side_stream_waits_for_the_default_stream,
    default_stream_is_synchronized,
    forked_torchscript_reads,
    backward_runs_on_autograds_thread,
    cupy_reads_and_writes,
    generate_in_a_thread,
]
