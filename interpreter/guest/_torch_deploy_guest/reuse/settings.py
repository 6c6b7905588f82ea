"""The settings that native code keeps for the standard library and numpy, and their undoing."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from _torch_deploy_guest.calls.thread_state import Setting

_originals: list[tuple[Setting, Any]] = []
_resets: list[Callable[[], object]] = []


def add(settings: Iterable[Setting], *resets: Callable[[], object]) -> None:
    """The settings will go back to what they are now, in this order. Then `resets` will run."""
    _originals.extend((setting, _read(setting[0])) for setting in settings)
    _resets.extend(resets)


def note(modules: dict[str, Any]) -> None:
    """For modules that have just been imported."""
    for name in _SETTINGS.keys() & modules.keys():
        add(_SETTINGS[name](modules[name]))
    for name in _RESETS.keys() & modules.keys():
        add((), functools.partial(_RESETS[name], modules[name]))


def restore() -> None:
    """Raises if a setting does not go back."""
    for (getter, setter), original in _originals:
        if _read(getter) != original:
            setter(original)
    for (getter, _), original in _originals:
        if _read(getter) != original:
            raise RuntimeError(f"{getter} does not go back to {original!r}")
    for reset in _resets:
        reset()


def _read(getter: Callable[[], Any]) -> Any:
    with contextlib.suppress(RuntimeError):  # torch has no answer while its settings disagree.
        return getter()


def spreading(setter: Callable[..., object]) -> Callable[[Any], object]:
    return lambda values: setter(*values)


def _of_sys(sys: Any) -> Iterator[Setting]:
    for name in ("recursionlimit", "switchinterval", "dlopenflags", "trace", "profile"):
        yield getattr(sys, f"get{name}"), getattr(sys, f"set{name}")
    for name in ("int_max_str_digits", "coroutine_origin_tracking_depth"):
        yield getattr(sys, f"get_{name}"), getattr(sys, f"set_{name}")
    yield sys.get_asyncgen_hooks, spreading(sys.set_asyncgen_hooks)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        yield _of_stream(stream)


def _of_stream(stream: Any) -> Setting:
    """One that has been closed does not go back."""
    names = ("encoding", "errors", "line_buffering", "write_through")
    return (
        lambda: stream.closed or {name: getattr(stream, name) for name in names},
        lambda options: stream.reconfigure(**options),
    )


def _of_gc(gc: Any) -> Iterator[Setting]:
    yield gc.isenabled, lambda _: gc.enable()
    yield gc.get_threshold, spreading(gc.set_threshold)
    yield gc.get_debug, gc.set_debug


def _of_signal(signal: Any) -> Iterator[Setting]:
    def put_back(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)

    def has_handler(number: int) -> bool:
        return callable(signal.getsignal(number))

    for number in signal.valid_signals():
        yield functools.partial(has_handler, number), functools.partial(put_back, number)
    yield (
        functools.partial(signal.pthread_sigmask, signal.SIG_BLOCK, ()),
        functools.partial(signal.pthread_sigmask, signal.SIG_SETMASK),
    )


def _of_decimal(decimal: Any) -> Iterator[Setting]:
    for name in ("prec", "rounding", "Emin", "Emax", "capitals", "clamp"):
        owner = decimal.DefaultContext
        yield functools.partial(getattr, owner, name), functools.partial(setattr, owner, name)


def _reseed_numpy(random: Any) -> None:
    random.set_bit_generator(random.MT19937())


def _clear_typing(typing: Any) -> None:
    for clear in typing._cleanups:
        clear()


_SETTINGS: dict[str, Callable[[Any], Iterable[Setting]]] = {
    "_csv": lambda csv: [(csv.field_size_limit, csv.field_size_limit)],
    "_signal": _of_signal,
    "_socket": lambda socket: [(socket.getdefaulttimeout, socket.setdefaulttimeout)],
    "_tracemalloc": lambda tracing: [(tracing.is_tracing, lambda _: tracing.stop())],
    "decimal": _of_decimal,
    "gc": _of_gc,
    "sys": _of_sys,
}
_RESETS: dict[str, Callable[[Any], object]] = {
    "_signal": lambda signal: signal.set_wakeup_fd(-1),
    "_thread": lambda thread: thread.stack_size(0),
    "decimal": lambda decimal: decimal.setcontext(decimal.Context()),
    "faulthandler": lambda faulthandler: faulthandler.cancel_dump_traceback_later(),
    "gc": lambda gc: gc.get_freeze_count() and gc.unfreeze(),
    "numpy.random": _reseed_numpy,
    "random": lambda random: random.seed(),
    "typing": _clear_typing,
    "warnings": lambda warnings: warnings._filters_mutated(),
    "zoneinfo": lambda zoneinfo: zoneinfo.ZoneInfo.clear_cache(),
}
