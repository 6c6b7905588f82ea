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


@dataclass
class MergedResources(Traversable, TraversableResources):
    """The folders of a namespace package, as one. Of two files with one name, the first counts."""

    folders: list[Traversable]

    @property
    def name(self) -> str:
        return self.folders[0].name

    def files(self) -> Traversable:
        return self

    def joinpath(self, *descendants: Any) -> Traversable:
        paths = [folder.joinpath(*descendants) for folder in self.folders]
        found = [path for path in paths if path.is_file() or path.is_dir()] or paths
        if found[0].is_dir():
            return MergedResources([path for path in found if path.is_dir()])
        return found[0]

    def iterdir(self) -> Iterator[Traversable]:
        names = {child.name for folder in self.folders for child in folder.iterdir()}
        return map(self.joinpath, sorted(names))

    def is_dir(self) -> bool:
        return True

    def is_file(self) -> bool:
        return False

    def open(self, mode: str = "r", *args: Any, **kwargs: Any) -> IO[Any]:
        raise IsADirectoryError(21, "Is a directory", self.name)

    read_bytes = read_text = open  # type: ignore[assignment]
