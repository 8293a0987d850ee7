"""What a change to a file would cost, that no undo could bring back."""

from collections.abc import Sequence
from fnmatch import fnmatch
from posixpath import dirname, relpath

from msgspec import Struct

from treadle.core.effects import is_within
from treadle.policy.findings import Kind
from treadle.policy.places import Disk, Places
from treadle.policy.shell.writes import Writing

_GIT_INTERNALS = ("HEAD", "index", "objects", "refs", "x.pack", "x.idx")


class Loss(Struct, frozen=True):
    what: str  # finishes the sentence "It ..."
    holds_a_repository: bool = False


class Losses(Struct, frozen=True):
    places: Places
    disk: Disk

    def at(self, path: str, writing: Writing, kind: Kind) -> Loss | None:
        """What the writing would lose at this real path, if anything."""
        places, disk = self.places, self.disk
        if not (writing.replaces or writing.moves) or places.is_scratch(path):
            return None
        holds_much = any(is_within(folder, path) for folder in (places.home, *places.folders))
        if writing.recursive and holds_much and not (writing.only and path in places.folders):
            return Loss(f"would destroy all of {path}")
        if not disk.exists(path) or (disk.is_folder(path) and not (writing.recursive or writing.moves)):
            return None
        if kind is Kind.WRITE_OUTSIDE:
            return Loss(f"would destroy {path}, which is outside the project") if writing.recursive else None
        lost = [] if kind is Kind.PROTECTED else self._unsaved(path, writing.only)
        if not lost:
            return None
        what = f"would {'move' if writing.moves else 'destroy'} {self._listed(lost)}, which no checkpoint holds"
        return Loss(what, holds_a_repository=any(item.endswith("/.git") for item in lost))

    def of_unknown_path(self, writing: Writing) -> str:
        """For a path that is known only when the command runs. It finishes the sentence "It ..."."""
        source = writing.path.source
        if writing.path.is_found:
            return ""
        if writing.recursive:
            return f"removes all under {source}, which is known only when it runs"
        if not (writing.removes and writing.replaces):
            return ""
        at_risk = [item for folder in self.places.folders for item in self.disk.unsaved(folder, only_data=True)]
        if not at_risk:
            return ""
        return f"removes files that are known only when it runs, and no checkpoint holds {self._listed(at_risk)}"

    def _unsaved(self, path: str, globs: Sequence[str]) -> list[str]:
        items = self.disk.unsaved(path)
        if not globs:
            return items
        data = set(self.disk.unsaved(path, only_data=True))
        return [
            item
            for item in items
            if _is_named(relpath(item, dirname(path)), globs) or (item in data and self.disk.may_hold(item, globs))
        ]

    def _listed(self, paths: Sequence[str]) -> str:
        listed = ", ".join(map(self.places.shown, paths[:3]))
        return f"{listed}, ..." if len(paths) > 3 else listed


def _is_named(name: str, globs: Sequence[str]) -> bool:
    parts = [*name.split("/"), *(_GIT_INTERNALS if name.endswith(".git") else ())]
    return any(fnmatch(part.lower(), glob.lower()) for part in parts for glob in globs)
