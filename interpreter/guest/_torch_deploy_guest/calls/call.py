"""One call's way in and out: decodes the arguments, and encodes the result or the exception."""

from typing import Any

from _torch_deploy_wire.tensors import Message, export_tensor, import_tensor, on_gpu

from _torch_deploy_guest.boot import session
from _torch_deploy_guest.calls import objects, value_codec

Reply = tuple[bool, Message]


def _pickling() -> Any:
    """Only the Python host's calls pay for this import."""
    return objects.resolve(0, "_torch_deploy_wire.pickling:")


class Call:
    def __init__(self, message: Message, stream: int | None) -> None:
        self._message = message
        self._stream = stream
        # The answer goes back in the format of the question.
        self._is_pickled = not message[0].startswith(value_codec.FORMAT)
        self._gpu_arguments: list[Any] = []

    def arguments(self) -> tuple[Any, Any]:
        data, capsules, numbers = self._message
        tensors = [import_tensor(*capsule) for capsule in capsules]
        if tensors and (gpu_arguments := on_gpu(tensors)):
            session.device.receive(gpu_arguments, self._stream)
            self._gpu_arguments = gpu_arguments
        if len(data) == 1:  # The format alone: the tensors are the arguments.
            return tuple(tensors), {}
        if not self._is_pickled:
            return value_codec.decode_arguments(data, tensors, numbers)
        args, kwargs = _pickling().loads(
            data, tensors, lambda index, path: objects.resolve(numbers[index], path)
        )
        return args, kwargs

    def succeed(self, result: Any) -> Reply:
        try:
            encode = _pickling().dumps_result if self._is_pickled else value_codec.encode
            data, tensors, handles = encode(result)
            capsules = [export_tensor(tensor) for tensor in tensors]
            self._hand_over(on_gpu(tensors))
        except BaseException as error:
            return self.fail(error)
        numbers = [objects.new_handle_number() for _ in handles]
        objects.kept.update(zip(numbers, handles, strict=True))
        return True, (data, capsules, numbers)

    def fail(self, error: BaseException) -> Reply:
        from _torch_deploy_guest.calls.failures import describe

        try:
            self._hand_over([])
        except Exception as device_error:
            error.add_note(f"Then the device failed too: {device_error}")
        pickled = _pickling().dumps_exception(error) if self._is_pickled else None
        return False, (value_codec.encode((*describe(error), pickled))[0], [], [])

    def _hand_over(self, gpu_results: list[Any]) -> None:
        # The arguments count too: the function may have written to them.
        if gpu_results or self._gpu_arguments:
            session.device.send(gpu_results + self._gpu_arguments, self._stream)
