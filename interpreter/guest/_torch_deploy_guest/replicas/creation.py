"""Runs a factory, finishes its replica, and keeps it."""

from typing import Any

from _torch_deploy_wire import context
from _torch_deploy_wire.parcel import Passing

from _torch_deploy_guest.calls import objects
from _torch_deploy_guest.calls.call import settings_of
from _torch_deploy_guest.calls.steps import Control
from _torch_deploy_guest.replicas.shared_values import SharedValues
from _torch_deploy_guest.replicas.weights import merge_parameters
from _torch_deploy_guest.torch_patches import graph_capture


class Create(Control):
    """Its result is for the host's core: the storages that later replicas may share."""

    passing = Passing.LEND

    def run(self) -> list[Any]:
        (call,) = self.calls
        call.answers_with_pickle = False
        merges, offered, cuda_graphs = settings_of(call.request)
        graph_capture.has_captured = False
        context.load_shared = SharedValues(call.request.result).load
        try:
            replica = call.invoke()
        finally:
            context.load_shared = None
        call.args, call.kwargs = (), {}  # They may be the weights.
        unmatched = merge_parameters(replica, offered) if merges else []
        if cuda_graphs:
            from _torch_deploy_guest.replicas.graph_replay import replay_modules

            replay_modules(replica)
        objects.kept[call.request.result] = replica
        return [unmatched]
