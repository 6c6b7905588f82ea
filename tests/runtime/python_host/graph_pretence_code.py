"""Lets an interpreter without a GPU choose, check and replay graphs. Only the capture is faked."""

import contextlib
import functools
from unittest import mock

import torch


def capture(self, forward, arguments, draws):
    from _torch_deploy_guest.replicas.graphs import UncapturableError

    def replay():
        for result, new in zip(self.results, forward.run(self.arguments)[0], strict=True):
            if type(result) is torch.Tensor:
                result.copy_(new)

    with torch.inference_mode(False):
        fixed = [torch.tensor(x.tolist()) if type(x) is torch.Tensor else x for x in arguments]
    refusal = mock.Mock(side_effect=UncapturableError("it waits for the GPU"))
    with mock.patch.object(torch.Tensor, "cpu", refusal):
        results, self.result_structure = forward.run(fixed)
    self.graph, self.draws = mock.Mock(replay=replay), draws
    with torch.inference_mode(False):
        return fixed, [x.clone() if type(x) is torch.Tensor else x for x in results]


def replay(self, arguments):
    from _torch_deploy_guest.replicas import graphs

    with graphs._replay_lock:
        return self._replay_on_own_stream(arguments)


@contextlib.contextmanager
def pretending():
    from _torch_deploy_guest.replicas import graphs

    helpers = {"_only_gpu": lambda *_: 0, "_live_storages": set, "_aliased": lambda leaf: leaf}
    with (
        mock.patch.multiple(graphs, graph_capture=mock.Mock(), **helpers),
        mock.patch.multiple(graphs.Graph, _capture=capture, replay=replay),
        mock.patch.multiple(torch.cuda, is_current_stream_capturing=bool, current_device=int),
        mock.patch.object(torch.Tensor, "is_cuda", property(lambda _: True)),
    ):
        yield


def on_any_device(function):
    @functools.wraps(function)
    def run(device, *args):
        with pretending() if device == "cpu" else contextlib.nullcontext():
            return function(device, *args)

    return run
