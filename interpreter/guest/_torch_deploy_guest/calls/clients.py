"""What `Replicated.client()` arrives as. The host's pools/clients.h has the protocol."""

import _thread
import concurrent.futures
import contextlib
import itertools
from collections.abc import Generator, Sequence
from typing import Any, NoReturn, Self

import _torch_deploy_native as native
from _torch_deploy_wire import context, errors, exceptions, framing
from _torch_deploy_wire.parcel import Parcel, Passing, take_over
from _torch_deploy_wire.sizes import measure_call
from _torch_deploy_wire.tensors import Message, export_tensor, import_tensor

from _torch_deploy_guest.calls import callers, value_codec
from _torch_deploy_guest.devices.chosen import device

_NOTHING: Message = (b"", [], [])
_ERROR_TYPES: dict[str, type[Exception]] = {
    "CancelledError": concurrent.futures.CancelledError,
    "InterpreterLost": errors.InterpreterLost,
    "InvalidArgument": ValueError,
    "PoolBroken": errors.PoolBroken,
    "PoolClosed": errors.PoolClosed,
    "QueueFull": errors.QueueFull,
    "TimeoutError": TimeoutError,
}
ids = itertools.count(1)
_pending: dict[int, "Future"] = {}
_is_delivering = _thread.allocate_lock()


def ask(verb: str, id: int = 0, rest: str = "", message: Message = _NOTHING) -> Message:
    key = f"{verb} {context.member_id} {id} {rest}".encode()
    if answer := native.ask_host("client", key, message):
        return answer
    raise errors.PoolClosed("This interpreter has left its pool.")


def values_of(answer: Message) -> tuple[Any, ...]:
    """The host's own answers are plain data, with no tensors or objects."""
    return value_codec.decode(answer[0], [], lambda index, path: None)[0]


def begin(verb: str, id: int, rest: str, arguments: Message, serial: int = 0) -> None:
    if (answer := ask(verb, id, f"{serial} {rest}", arguments))[0]:
        raise _error_of(*values_of(answer)[0])


def deliver(verb: str, pending: dict[int, Any]) -> bool:
    """Finishes the futures of the calls that have ended. Returns whether there were any."""
    fields = values_of(ask(verb))
    for at in range(0, len(fields), 3):
        id, error, data = fields[at : at + 3]
        result = ask("take", id) if data is None else (data, [], [])
        if (future := pending.pop(id, None)) is None:
            continue
        try:
            if error:
                raise _error_of(*error)
            value = _unpack(result)
        except BaseException as failure:
            future.set_exception(failure)
        else:
            future.set_result(value)
    return bool(fields)


def _error_of(is_python: bool, name: str, text: str, trace: str, pickled: bytes) -> BaseException:
    if is_python:
        return exceptions.loads(name, text, trace, pickled)
    return _ERROR_TYPES.get(name, errors.PoolError)(text)


def _pack(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Message:
    if native.is_builtin_data(whole := (None, args, kwargs)):
        return framing.frame_data(whole), [], []
    parcel = Parcel(Passing.COPY)
    parts = [("args", args), ("kwargs", kwargs)]
    body, _ = framing.pickle_whole(whole, parcel, parts)
    device.wait_for_pinned(parcel.parts)
    carriers, layout = parcel.pack()
    device.send([tensor for tensor, _ in carriers], frozenset(), None)
    return framing.frame(body, layout), [export_tensor(*carrier) for carrier in carriers], []


def _unpack(message: Message) -> Any:
    data, capsules, _ = message
    carriers = [take_over(import_tensor(capsule, flags), flags) for capsule, flags in capsules]
    if carriers:
        device.receive(carriers, None)
    value, was_pickled, _ = framing.unframe(data, carriers)
    return value if was_pickled else value[0]


class Future(concurrent.futures.Future[Any]):
    """A call through the pool. It can be awaited, and cancelled even while it runs."""

    def __init__(self, verb: str, rest: str, arguments: Message = _NOTHING) -> None:
        super().__init__()
        self.id = next(ids)
        self.owner, self._serial = callers.identify()
        _pending[self.id] = self
        try:
            begin(verb, self.id, rest, arguments, self._serial)
        except BaseException:
            self.cancel()
            raise
        finally:
            _ensure_delivery()

    def cancel(self) -> bool:
        if not _pending.pop(self.id, None):
            return self.cancelled()
        with contextlib.suppress(errors.PoolClosed):
            ask("cancel", self.id)
        super().cancel()
        self.set_running_or_notify_cancel()
        return True

    def _note_wait(self) -> None:
        """The host finds deadlocks only if it knows who waits."""
        if self._serial in (0, native.running_serial()) or self.id not in _pending:
            return
        if _thread.get_ident() == callers.own_thread or not callers.coroutine.get():
            _note_blocking()

    def result(self, timeout: float | None = None) -> Any:
        self._note_wait()
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._note_wait()
        return super().exception(timeout)

    @property
    def _waiters(self) -> Any:
        """concurrent.futures.wait and as_completed add to this before they wait."""
        self._note_wait()
        return self._waiter_list

    @_waiters.setter
    def _waiters(self, waiters: Any) -> None:
        self._waiter_list = waiters

    def wait(self) -> Any:
        try:
            return self.result()
        finally:
            self.cancel()

    def __await__(self) -> Generator[Any, None, Any]:
        import asyncio

        if not callers.coroutine.get():  # It is not on our loop, so the call keeps the interpreter.
            self._note_wait()
        return asyncio.wrap_future(self).__await__()


def _cancel_calls_of(owner: callers.Owner) -> None:
    for future in list(_pending.values()):
        if future.owner == owner:
            future.cancel()


def _note_blocking() -> None:
    if _pending:
        with contextlib.suppress(errors.PoolClosed):
            ask("block")


callers.cancel_calls_of, callers.note_blocking = _cancel_calls_of, _note_blocking


def _ensure_delivery() -> None:
    # The thread takes the lock itself, so that an interruption here cannot leave it held.
    if _pending and not _is_delivering.locked():
        _thread.start_new_thread(_deliver, ())


def _deliver() -> None:
    if not _is_delivering.acquire(blocking=False):
        return
    try:
        while deliver("wait", _pending) or _pending:
            pass
    except errors.PoolClosed as error:
        while _pending:
            _pending.popitem()[1].set_exception(error)
    finally:
        _is_delivering.release()
    _ensure_delivery()


class Stream:
    """The items of a call through the pool, for `for` or `async for`."""

    _id = 0

    def __init__(self, opening: Future) -> None:
        self._opening, self._id = opening, opening.id

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        with self._closing_on_error():
            self._opening.wait()
            if item := self._id and Future("next", str(self._id)).wait():
                return item[0]
        self.close()
        raise StopIteration

    async def __anext__(self) -> Any:
        with self._closing_on_error():
            await self._opening
            if item := self._id and await Future("next", str(self._id)):
                return item[0]
        self.close()
        raise StopAsyncIteration

    @contextlib.contextmanager
    def _closing_on_error(self) -> Generator[None]:
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, StopIteration):  # It would look like the end.
                raise RuntimeError("The stream's function raised StopIteration") from error
            raise

    def close(self) -> None:
        id, self._id = self._id, 0
        if id:
            with contextlib.suppress(errors.PoolClosed):
                ask("close", id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    __del__ = close


class Client:
    """Calls an object through the pool, with the batching and the options that it was made with."""

    def __init__(self, number: int, path: str = "", row_keys: Sequence[int | str] = ()) -> None:
        """`row_keys` are the arguments that are most likely to hold the rows."""
        self._number, self._path, self._row_keys = number, path, list(row_keys)

    def attr(self, name: str) -> "Client":
        return Client(self._number, f"{self._path}.{name}", self._row_keys)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.submit(*args, **kwargs).wait()

    def submit(self, /, *args: Any, **kwargs: Any) -> Future:
        return Future("call", *self._request(args, kwargs))

    def stream(self, /, *args: Any, **kwargs: Any) -> Stream:
        return Stream(Future("open", *self._request(args, kwargs)))

    def _request(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[str, Message]:
        rows, length = measure_call(self._row_keys, args, kwargs)
        return f"{self._number} {rows} {length} {self._path}", _pack(args, kwargs)

    def __reduce__(self) -> NoReturn:
        raise TypeError("only the host can pass a client to an interpreter")
