"""importlib.resources for packages that travel in the payload."""

import io
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib.resources.abc import Traversable, TraversableResources
from typing import IO, Any


@dataclass
class EmbeddedResources(Traversable, TraversableResources):
    """A file or folder of the payload. That of a package is its resource reader too."""

    path: str
    contents_of: Callable[[str], memoryview | None]
    names_in: Callable[[str], list[str]]

    def __str__(self) -> str:
        return self.path

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    def files(self) -> Traversable:
        return self

    def joinpath(self, *descendants: Any) -> Traversable:
        return replace(self, path=posixpath.normpath(posixpath.join(self.path, *descendants)))

    def iterdir(self) -> Iterator[Traversable]:
        return map(self.joinpath, self.names_in(self.path))

    def is_dir(self) -> bool:
        return bool(self.names_in(self.path))

    def is_file(self) -> bool:
        return self.contents_of(self.path) is not None

    def read_bytes(self) -> bytes:
        contents = self.contents_of(self.path)
        if contents is None:
            raise FileNotFoundError(2, "No such file in the payload", self.path)
        return bytes(contents)

    def read_text(self, encoding: str | None = None, errors: str | None = None) -> str:
        return io.TextIOWrapper(io.BytesIO(self.read_bytes()), encoding, errors).read()

    def open(self, mode: str = "r", *args: Any, **kwargs: Any) -> IO[Any]:
        stream = io.BytesIO(self.read_bytes())
        return stream if "b" in mode else io.TextIOWrapper(stream, *args, **kwargs)
