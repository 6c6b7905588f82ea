"""What gpu_test.cc calls. A kernel that only waits shows whether work on two streams is ordered."""

import ctypes

import torch

DELAY_CYCLES = 400_000_000


def identity():
    context = ctypes.c_void_p()
    ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context))
    return context.value, torch.cuda.current_stream().cuda_stream


def late_full(value):
    result = torch.zeros(4, device="cuda")
    result.fill_(0)  # Loading a kernel would wait for the device.
    torch.cuda._sleep(DELAY_CYCLES)
    return result.fill_(value)


def late_copy(tensor):
    result = tensor.clone()
    torch.cuda._sleep(DELAY_CYCLES)
    return result.copy_(tensor)


def late_fill(tensor, value):
    torch.cuda._sleep(DELAY_CYCLES)
    tensor.fill_(value)


def sum_of_ones():
    return torch.ones(4, device="cuda").sum().item()


def is_idle():
    return torch.cuda.current_stream().query()


def build(device):
    torch.manual_seed(0)
    layers = [torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True) for _ in range(2)]
    model = torch.nn.Sequential(*layers).eval().to(device)
    return lambda request: model(request.to(device))


def exhaust_memory():
    return torch.empty(1 << 44, device="cuda")


kept = []


def late_upload(tensor):
    return late_copy(tensor.cuda())


def keep_late_upload(tensor):
    kept.append(torch.zeros(4, device="cuda"))
    torch.cuda._sleep(DELAY_CYCLES)
    kept[-1].copy_(tensor, non_blocking=True)


def late_download(value):
    return torch.zeros(4).pin_memory().copy_(late_full(value), non_blocking=True)


def spin_on_another_stream():
    torch.cuda.set_stream(torch.cuda.Stream())
    while True:
        pass


def fill_on_another_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(2):
            yield late_full(2), identity()
