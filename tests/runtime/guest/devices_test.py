"""Which GPU's streams are used, against a mock of three GPUs."""

import contextlib
import dataclasses
import os
import threading
import types
from unittest import mock

import pytest
import torch
from _torch_deploy_guest.devices import driver
from _torch_deploy_guest.devices.cuda import CudaDevice
from _torch_deploy_guest.replicas import graph_recording, graphs
from _torch_deploy_guest.torch_patches import graph_capture
from _torch_deploy_wire.interruptions import CallInterrupted

NAMED_STREAM, ITS_GPU = 0x1000, 2


@dataclasses.dataclass
class Stream:
    name: str
    gpu: int
    events: list = dataclasses.field(compare=False)

    @property
    def device_index(self):
        return self.gpu

    def wait_stream(self, other):
        self.events.append(f"{self.name}{self.gpu} waits for {other.name}{other.gpu}")

    def synchronize(self):
        self.events.append(f"host waits for {self.name}{self.gpu}")


class Cuda:
    def __init__(self):
        self.events, self.gpu, self.streams = [], 0, {}

    def is_initialized(self):
        return True

    def device_count(self):
        return 3

    def current_device(self):
        return self.gpu

    def set_device(self, gpu):
        self.gpu = gpu

    def set_stream(self, stream):
        self.streams[stream.gpu] = stream

    def default_stream(self, gpu):
        return Stream("default", gpu, self.events)

    def current_stream(self, gpu=None):
        gpu = self.gpu if gpu is None else gpu
        return self.streams.get(gpu, self.default_stream(gpu))

    def ExternalStream(self, handle, gpu):
        return Stream("named", gpu, self.events)

    def device(self, gpu):
        return mock.patch.object(self, "gpu", gpu)

    def stream(self, stream):
        return mock.patch.dict(self.streams, {stream.gpu: stream})


@pytest.fixture
def cuda(monkeypatch):
    monkeypatch.setattr(torch, "cuda", Cuda())
    return torch.cuda


@pytest.fixture
def device(cuda, monkeypatch):
    """That of an interpreter on cuda:1."""
    device = CudaDevice()
    device._new_stream = lambda gpu, is_blocking: Stream(
        "own" if is_blocking else "capture", gpu, cuda.events
    )
    monkeypatch.setattr(threading.Thread, "_bootstrap_inner", threading.Thread._bootstrap_inner)
    monkeypatch.setattr(os, "putenv", os.putenv)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    device._gpu_of = {NAMED_STREAM: ITS_GPU}.__getitem__
    device.select("cuda:1")
    monkeypatch.setattr(graph_recording, "device", device)
    return device


def tensor_on(gpu):
    place = torch.device("cuda", gpu)
    return mock.Mock(is_cuda=True, is_cpu=False, device=place)


def test_tensors_are_ordered_on_their_own_gpus(device, cuda):
    result = tensor_on(1)
    device.send([result], device.receive([tensor_on(2)], None), None)
    assert sorted(cuda.events) == [
        "default2 waits for default2",
        "host waits for default2",
        "host waits for own1",
    ]
    result.record_stream.assert_called_once_with(device.own_stream(1))


def test_the_interpreters_own_stream_needs_no_event_on_the_default_stream(device, cuda):
    device.send([], device.receive([tensor_on(1)], 0), 0)
    assert cuda.events == []
    with cuda.stream(Stream("side", 1, cuda.events)):
        device.receive([tensor_on(1)], None)
    assert cuda.events == ["side1 waits for default1"]


def test_a_new_thread_starts_on_the_interpreters_gpu_and_stream(device, cuda):
    cuda.gpu, cuda.streams, found = 0, {}, []
    thread = threading.Thread(target=lambda: found.append(cuda.current_stream()))
    thread.start()
    thread.join()
    assert found == [device.own_stream(1)]


def test_only_the_interpreters_own_stream_is_replaced_for_a_capture(device, cuda):
    side = Stream("side", 1, cuda.events)
    assert device.stream_for_capture(device.own_stream(1)).name == "capture"
    assert device.stream_for_capture(side) is side


def test_a_named_stream_is_taken_on_its_own_gpu_and_ordered_with_the_interpreters(device, cuda):
    device.send([], device.receive([], NAMED_STREAM), NAMED_STREAM)
    assert cuda.events == ["own1 waits for named2", "named2 waits for own1"]


def test_a_graph_is_captured_on_the_gpu_of_its_tensors(device, cuda, monkeypatch):
    monkeypatch.setattr(graph_recording, "_refusing_waits", contextlib.nullcontext)
    monkeypatch.setattr(graph_recording, "_pool_holder", mock.Mock())
    module = types.SimpleNamespace(parameters=lambda: [tensor_on(2)], buffers=list)
    captured_on = []
    graph = mock.Mock(capture_begin=lambda _: captured_on.append(cuda.current_stream()))
    with graph_recording.capturing(graph, graphs._only_gpu(module, [tensor_on(2)]), draws=True):
        pass
    assert (captured_on, cuda.current_stream()) == ([device.own_stream(2)], device.own_stream(1))
    with pytest.raises(graphs.UncapturableError, match="several GPUs"):
        graphs._only_gpu(module, [tensor_on(1)])


@pytest.mark.parametrize("is_ruined", [False, True])
def test_only_a_ruined_capture_makes_the_next_take_a_new_pool(device, cuda, monkeypatch, is_ruined):
    for name in "_refusing_waits", "_with_spare_generator":
        monkeypatch.setattr(graph_recording, name, mock.MagicMock())
    monkeypatch.setattr(graph_recording, "_pool_holders", {})
    monkeypatch.setattr(cuda, "CUDAGraph", mock.Mock, raising=False)
    monkeypatch.setattr(torch, "zeros", mock.Mock())
    failed, following = mock.Mock(), mock.Mock()
    monkeypatch.setattr(graph_capture, "_ruined", [failed] * is_ruined)
    with pytest.raises(ZeroDivisionError), graph_recording.capturing(failed, 1, draws=False):
        raise ZeroDivisionError
    with graph_recording.capturing(following, 1, draws=False):
        pass
    assert (failed.capture_begin.call_args != following.capture_begin.call_args) == is_ruined


@pytest.mark.parametrize(("status", "is_refused"), [(100, False), (803, True), (999, True)])
def test_the_cpu_stands_in_for_no_gpu_but_not_for_a_broken_one(
    cuda, monkeypatch, status, is_refused
):
    monkeypatch.setattr(cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(driver, "library", lambda: mock.Mock(cuInit=lambda _: status))
    device, refusal = CudaDevice(), pytest.raises(RuntimeError, match=f"cuInit gave {status}")
    with refusal if is_refused else contextlib.nullcontext():
        device.select("")
    assert device.name == "cpu"


@pytest.mark.parametrize(("error", "is_open"), [(CallInterrupted, True), (RuntimeError, False)])
def test_a_capture_that_a_deadline_cuts_short_is_abandoned(device, cuda, error, is_open):
    graph = mock.Mock()
    begin = graph_capture._guard_begin(mock.Mock(side_effect=error), device)
    with mock.patch.dict(graph_capture._captures), pytest.raises(error):
        try:
            begin(graph, pool=(0, 1))
        finally:
            graph_capture.abandon_captures()
    assert graph.capture_end.called == is_open
    assert cuda.current_stream() == device.own_stream(1)


@pytest.mark.parametrize("gpus", ["1", "", "0,2"])
def test_choosing_other_gpus_after_cuda_has_started_is_refused(device, gpus):
    with pytest.raises(RuntimeError, match="would have no effect"):
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus
    assert "CUDA_VISIBLE_DEVICES" not in os.environ


def test_naming_the_gpus_that_are_in_use_is_allowed(device):
    with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES="0,1"):
        assert os.environ["CUDA_VISIBLE_DEVICES"] == "0,1"
