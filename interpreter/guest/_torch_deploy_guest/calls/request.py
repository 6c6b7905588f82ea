"""What the host asks of an interpreter."""

from typing import NamedTuple

from _torch_deploy_wire.tensors import Message


class Request(NamedTuple):
    """See TdRequest in abi.h."""

    serial: int
    operation: str
    target: int
    path: str
    result: int
    stream: int | None
    shares_arguments: bool
    choices: int
    may_suspend: bool
    settings: Message | None
