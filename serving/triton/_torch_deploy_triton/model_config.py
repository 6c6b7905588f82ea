"""A model's configuration: the helpers that read it, and what auto_complete_config fills in."""

import json
from typing import Any

Fields = dict[str, Any]


def _named(tensors: list[Fields], name: str) -> Fields | None:
    return next((each for each in tensors if each["name"] == name), None)


def get_input_config_by_name(model_config: Fields, name: str) -> Fields | None:
    return _named(model_config.get("input", []), name)


def get_output_config_by_name(model_config: Fields, name: str) -> Fields | None:
    return _named(model_config.get("output", []), name)


def using_decoupled_model_transaction_policy(model_config: Fields) -> bool:
    return bool(model_config.get("model_transaction_policy", {}).get("decoupled"))


class ModelConfig:
    """A change that contradicts config.pbtxt is a ValueError."""

    def __init__(self, model_config: str) -> None:
        self._fields: Fields = json.loads(model_config)

    def as_dict(self) -> Fields:
        return self._fields

    def set_max_batch_size(self, max_batch_size: int) -> None:
        if (configured := self._fields["max_batch_size"]) > max_batch_size:
            raise _conflict("max_batch_size", configured, max_batch_size)
        self._fields["max_batch_size"] = max_batch_size

    def set_dynamic_batching(self) -> None:
        for other in self._fields.keys() & {"sequence_batching", "ensemble_scheduling"}:
            raise _conflict("the scheduler", other, "dynamic_batching")
        self._fields.setdefault("dynamic_batching", {})

    def add_input(self, input: Fields) -> None:
        self._add("input", input, may_have={"optional"})

    def add_output(self, output: Fields) -> None:
        self._add("output", output, may_have=set())

    def set_model_transaction_policy(self, transaction_policy_dict: Fields) -> None:
        _check_keys("A transaction policy", transaction_policy_dict, set(), {"decoupled"})
        policy = self._fields.setdefault("model_transaction_policy", {})
        for key, value in transaction_policy_dict.items():
            if policy.setdefault(key, value) != value:
                raise _conflict(key, policy[key], value)

    def _add(self, kind: str, tensor: Fields, may_have: set[str]) -> None:
        _check_keys(f"An {kind}", tensor, {"name", "data_type", "dims"}, may_have)
        if not (configured := _named(self._fields[kind], tensor["name"])):
            self._fields[kind].append(tensor)
            return
        for key, value in tensor.items():
            if configured.get(key, value) not in (value, "TYPE_INVALID", []):
                raise _conflict(f"{key} of the {kind} {tensor['name']}", configured[key], value)
        configured.update(tensor)


def _check_keys(what: str, fields: Fields, needs: set[str], may_have: set[str]) -> None:
    if lacking := needs - fields.keys():
        raise ValueError(f"{what} needs {sorted(lacking)}: {fields}")
    if unknown := fields.keys() - needs - may_have:
        raise ValueError(f"{what} cannot have {sorted(unknown)}: {fields}")


def _conflict(what: str, configured: object, wanted: object) -> ValueError:
    return ValueError(
        f"auto_complete_config sets {what} to {wanted}, but the configuration has {configured}."
    )
