"""A short way for the commonest call: CPU tensors in, and mostly one out.

A model leaves the processor's caches cold, and each Python function on the way then costs several
microseconds. The general way, through calls.py, has about thirty.
"""

import sys

from _torch_deploy_native import run
from _torch_deploy_wire.tensors import Message

from _torch_deploy_guest.boot import session
from _torch_deploy_guest.calls import objects
from _torch_deploy_guest.calls.call import Call, Reply


def _count_of_a_lone_variable() -> int:
    """Since Python 3.14, getrefcount's own argument does not count."""
    lone = object()
    return sys.getrefcount(lone)


_ONLY_OUR_REFERENCE = _count_of_a_lone_variable()


def call_with_tensors(serial: int, target: int, path: str, message: Message) -> Reply | None:
    """Returns None, having done nothing, if the call must go the general way."""
    torch = sys.modules.get("torch")
    if torch is None or len(message[0]) != 1:
        return None
    for _, flags in message[1]:
        if flags:
            return None
    try:
        function = objects.resolve(target, path) if path or not target else objects.kept[target]
        tensors = []
        for capsule, _ in message[1]:
            tensors.append(torch._C._from_dlpack(capsule))
        if session.inference_mode:
            with torch.inference_mode():
                result = run(serial, function, *tensors)
        else:
            result = run(serial, function, *tensors)
    except BaseException as error:
        return Call(message, None).fail(error)
    # A tensor that nobody else can change needs no detach().
    if (
        type(result) is torch.Tensor
        and sys.getrefcount(result) <= _ONLY_OUR_REFERENCE
        and result.is_cpu
        and not (result.requires_grad or result.dtype.is_complex or result.is_neg())
    ):
        try:
            return True, (message[0], [(torch.to_dlpack(result), 0)], [])
        except (BufferError, RuntimeError):  # sparse, say
            pass
    return Call(message, None).succeed(result)
