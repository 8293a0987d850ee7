"""What each path is to a session."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from treadle.core.effects import ReadPath, WritePath, is_within
from treadle.policy.findings import Kind

PROTECTED_NAMES = frozenset({".git", ".treadle", ".claude", ".agents", ".mcp.json"})


class Places(Struct, frozen=True):
    """The folders and files that mean something to the policy. Every path has its links resolved."""

    folders: tuple[str, ...]  # the project, then any added folders
    home: str = ""
    temp: str = ""  # the session's own
    readable: tuple[str, ...] = ()  # may be read as if they were in the project
    writable: tuple[str, ...] = ()  # outside the project, but open to the sandbox
    protected: tuple[str, ...] = ()  # agent config kept under any other name
    credentials: tuple[str, ...] = ()
    others: tuple[str, ...] = ()  # the folders that hold other users' temp folders

    def kind_of(self, effect: ReadPath | WritePath) -> Kind:
        folder = max((folder for folder in self.folders if is_within(effect.path, folder)), key=len, default="")
        if isinstance(effect, ReadPath):
            return self._kind_of_read(effect, folder)
        return self._kind_of_write(effect, folder)

    def hides(self, path: str) -> bool:
        """Whether the path holds credentials, or other users' temp files."""
        kind = self.kind_of(ReadPath(path))
        if kind is Kind.READ_OUTSIDE:
            return _is_within_any(path, self.others)
        return kind is Kind.CREDENTIALS

    def is_scratch(self, path: str) -> bool:
        return bool(self.temp) and is_within(path, self.temp)

    def shown(self, path: str) -> str:
        return path.removeprefix(f"{self.folders[0]}/")

    def _kind_of_read(self, effect: ReadPath, folder: str) -> Kind:
        """`folder` is the innermost of `folders` that holds the path, if any does."""
        if self.is_scratch(effect.path) or _is_within_any(effect.path, self.readable):
            return Kind.READ
        if self._is_credential(effect, folder):
            return Kind.CREDENTIALS
        return Kind.READ if folder else Kind.READ_OUTSIDE

    def _kind_of_write(self, effect: WritePath, folder: str) -> Kind:
        if self.is_scratch(effect.path):
            return Kind.EDIT
        spellings = (effect.path, effect.alias)
        names = {name for path in spellings for name in path.removeprefix(folder).casefold().split("/")}
        if (
            PROTECTED_NAMES & names
            or _is_within_any(effect.path, self.protected)
            or self._is_credential(effect, folder)
        ):
            return Kind.PROTECTED
        return Kind.EDIT if folder else Kind.WRITE_OUTSIDE

    def _is_credential(self, effect: ReadPath | WritePath, folder: str) -> bool:
        """A project that itself lies in a folder of credentials is not hidden by it."""
        if not (effect.path.startswith(self.credentials) or effect.alias.startswith(self.credentials)):
            return False  # a quick way out for nearly every path
        return any(
            (is_within(effect.path, place) or is_within(effect.alias, place)) and not is_within(folder, place)
            for place in self.credentials
        )


def _is_within_any(path: str, places: Sequence[str]) -> bool:
    return any(is_within(path, place) for place in places)


class WouldBlockError(Exception):
    """Raised by a Disk that must answer at once, when asked something that could be slow."""


class Disk(Protocol):
    """The facts that judging a command needs. They are passed in, so that the policy does no I/O of its own."""

    def resolve(self, path: str) -> str:
        """The real path of what a command would find under this name."""

    def exists(self, path: str) -> bool: ...

    def is_folder(self, path: str) -> bool: ...

    def glob(self, pattern: str, folder: str, most: int) -> list[str]: ...

    def is_shadowed(self, program: str) -> bool:
        """Whether PATH finds the program in a folder that commands can write to."""

    def unsaved(self, path: str, *, only_data: bool = False) -> list[str]:
        """What is at or under the path that a checkpoint would not hold. Repositories and packages are no data."""

    def may_hold(self, folder: str, globs: Sequence[str]) -> bool:
        """Whether something under the folder could have one of these names."""
