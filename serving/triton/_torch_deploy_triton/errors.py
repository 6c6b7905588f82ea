"""A model's errors, and those for what this backend leaves out."""

from typing import Any, NoReturn


class TritonModelException(Exception):
    pass


class TritonError:
    """The failure of one request."""

    UNKNOWN, INTERNAL, NOT_FOUND, INVALID_ARG = range(4)
    UNAVAILABLE, UNSUPPORTED, ALREADY_EXISTS, CANCELLED = range(4, 8)

    def __init__(self, message: str | bytes, code: int = INTERNAL) -> None:
        if not isinstance(message, str | bytes) or code not in range(self.CANCELLED + 1):
            raise TypeError(f"TritonError takes a text and one of its codes: {message!r}, {code!r}")
        self._message = message.decode(errors="replace") if isinstance(message, bytes) else message
        self._code = int(code)

    def message(self) -> str:
        return self._message

    def code(self) -> int:
        return self._code


def refuse(feature: str) -> NoReturn:
    raise TritonModelException(
        f'The torch_deploy backend does not support {feature}. This model needs backend: "python".'
    )


def missing(feature: str) -> Any:
    """A class that can be named, as in an annotation, but raises when it is used."""

    class Missing(type):
        def __call__(cls, *args: object, **kwargs: object) -> NoReturn:
            refuse(feature)

        def __getattr__(cls, name: str) -> NoReturn:
            if name.startswith("_"):  # Libraries ask everything for such names.
                raise AttributeError(name)
            refuse(feature)

    return Missing(feature.split()[0], (), {})
