"""Runs a factory, finishes its replica, and keeps it."""

from typing import Any

from _torch_deploy_wire import context

# After a factory's imports, any other takes up to 100 ms, which the first batch would wait for.
from _torch_deploy_guest.calls import batching, objects  # noqa: F401
from _torch_deploy_guest.calls.call import Call, settings_of
from _torch_deploy_guest.calls.steps import Control, Step, awaited
from _torch_deploy_guest.replicas.all_models import share_later_models
from _torch_deploy_guest.replicas.inventory import Inventory
from _torch_deploy_guest.replicas.shared_values import SharedValues
from _torch_deploy_guest.replicas.sharing import share_parameters


class Create(Control):
    def __init__(self, call: Call) -> None:
        super().__init__([call])
        self._shares, self._edition, self._cuda_graphs = settings_of(call.request)
        call.decode()

    @classmethod
    def plan(cls, calls: list[Call]) -> list[Step]:
        try:
            return list(map(cls, calls))
        except BaseException as error:
            return Step(calls).fail(error)

    def run(self) -> list[Any]:
        (call,) = self.calls
        call.answers_with_pickle = False
        number = call.request.result
        context.load_shared = SharedValues(number, self._edition).load
        try:
            replica = awaited(call.invoke(), call)
        finally:
            context.load_shared = None
        call.args, call.kwargs = (), {}  # They may be the weights.
        inventory = Inventory(replica)
        _refuse_meta_tensors(inventory)
        if self._shares:
            share_parameters(inventory)
            if inventory.has_all_models:
                share_later_models()
        if self._cuda_graphs:
            from _torch_deploy_guest.replicas.replayed_modules import replay_modules

            replay_modules(replica)
        objects.keep(number, replica)
        return [None]


def _refuse_meta_tensors(inventory: Inventory) -> None:
    if inventory.on_meta and not inventory.has_all_models:
        raise ValueError(
            f"The factory has left {inventory.name_of(inventory.on_meta)} on the meta device. It"
            " has no values there, yet torch may compute with it and raise no error. A state_dict"
            " lacks the buffers that are not persistent: assign those too."
        )
