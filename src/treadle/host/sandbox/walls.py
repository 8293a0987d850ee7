"""What commands may do with each path."""

from collections.abc import Iterator
from posixpath import dirname
from typing import Literal

from msgspec import Struct, field

Access = Literal["writable", "read-only", "hidden"]


class Walls(Struct, frozen=True):
    """All paths are real. A path that is not listed is like its nearest listed parent, or else read-only."""

    places: dict[str, Access] = field(default_factory=dict)
    absent: frozenset[str] = frozenset()  # listed, but not there
    pinned: frozenset[str] = frozenset()  # writable folders that must not be moved, as that would move a wall
    viewed: tuple[str, ...] = ()  # the project's folders, if they are read-only

    def access(self, path: str) -> Access:
        return self.places.get(self.nearest(path), "read-only")

    def nearest(self, path: str) -> str:
        """The listed path that decides about this one, or nothing."""
        while path and path not in self.places:
            path = path.rpartition("/")[0]
        return path or ("/" if "/" in self.places else "")

    def having(self, access: Access) -> list[str]:
        """The existing paths with this access, parents first."""
        return sorted(path for path, given in self.places.items() if given == access and path not in self.absent)

    def opened(self) -> list[str]:
        """The folders in which files come and go while the sandbox runs."""
        return [*self.having("writable"), *self.viewed]


def upwards(path: str) -> Iterator[str]:
    yield path
    while (parent := dirname(path)) != path:
        yield (path := parent)
