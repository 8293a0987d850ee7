"""A copy of a project's files as they were at some step. The project itself is only read."""

import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from treadle.app.tracing.stored import Moment
from treadle.core.effects import is_within
from treadle.core.errors import TreadleError, describe
from treadle.core.events import FileChange, FilesChanged, Rewound, RunStarted
from treadle.core.text import some
from treadle.host.checkpoints import FileCheckpoints
from treadle.host.sandbox.credentials import credential_paths
from treadle.store.home import checkpoint_store, treadle_home

MOST_BYTES = 10 * 10**9
MOST_FILES = 500_000

_INSTEAD = "Pass --in-place to work on its files as they are now."
_TOOLS_OWN = {".git", "node_modules", ".venv", "venv", ".tox"}
_CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}  # the first two hold the original's paths


class Copy:
    def __init__(self, original: Path, wanted: str | None) -> None:
        self.original = original
        self.remarks: list[str] = []
        temporary = Path(tempfile.gettempdir()) / f"treadle-fork-{os.urandom(4).hex()}"
        self.root = (temporary / original.name if wanted is None else Path(wanted).expanduser()).resolve()
        self._made = self.root if wanted else self.root.parent
        if self.root.is_relative_to(original) or self.root.is_relative_to(treadle_home()):
            raise TreadleError("The copy cannot be in the project or in Treadle's state. Give another with --dir.")
        if self.root.exists():
            raise TreadleError(f"{self.root} exists. Give --dir the name of a new folder.")
        if odd := set(re.findall(r"[^\w./+@:,=-]", str(self.root))) - set(str(original)):  # it goes into commands
            raise TreadleError(f"Give --dir a path without {min(odd)!r}, which a shell would misread.")

    def make(self, before: Sequence[Moment], after: Sequence[Moment], time: float) -> None:
        """`before` and `after` are the main log's events on either side of the step."""
        entries = self._measured()
        self._made.mkdir(0o700, parents=True)
        self.root.mkdir(exist_ok=True)
        versions = self._versions(before, after)
        try:
            self._copy(entries)
            self._put_back(versions)
        except OSError as error:
            raise TreadleError(f"The files cannot be copied. {describe(error)}. {_INSTEAD}") from None
        newer = (name for name, info in entries if stat.S_ISREG(info.st_mode) and info.st_mtime > time + 0.001)
        if names := [name for name in newer if name not in versions and _TOOLS_OWN.isdisjoint(name.split("/"))]:
            self.remarks.append(f"Changed since, but not by this session, and so as they are now: {some(names)}.")

    def remove(self) -> None:
        shutil.rmtree(self._made, ignore_errors=True)

    def moved(self, changes: Iterable[FileChange]) -> tuple[FileChange, ...]:
        """Those outside the project are dropped, so that no undo in the fork can reach them."""
        names = ((self._name_of(change), change) for change in changes)
        return tuple(FileChange.of(os.fsencode(self.root / name), one.before, one.after) for name, one in names if name)

    def _name_of(self, change: FileChange) -> str:
        path = os.fsdecode(change.name)
        return path.removeprefix(str(self.original))[1:] if is_within(path, str(self.original)) else ""

    def _measured(self) -> list[tuple[str, os.stat_result]]:
        entries, size = [], 0
        skipped = {str(treadle_home()), *credential_paths(str(Path.home().resolve()))}
        for name, info in self._walk("", skipped):
            entries.append((name, info))
            size += info.st_size
            if size > MOST_BYTES or len(entries) > MOST_FILES:
                most = f"{MOST_BYTES // 10**9} GB or {MOST_FILES:,} files"
                raise TreadleError(f"{self.original} holds over {most}, which is too much to copy. {_INSTEAD}")
        return entries

    def _walk(self, folder: str, skipped: set[str]) -> Iterator[tuple[str, os.stat_result]]:
        for entry in list(os.scandir(self.original / folder)):
            name, info = os.path.join(folder, entry.name), entry.stat(follow_symlinks=False)
            if entry.path in skipped or entry.name in _CACHES:
                continue
            if entry.name == ".git" and self._leads_out(entry):
                self.remarks.append(f"The copy has no {name}, which would lead git to the original's repository.")
            elif not (entry.is_symlink() or os.access(entry, os.R_OK)):
                self.remarks.append(f"The copy has no {name}, which cannot be read.")
            else:
                yield name, info
                yield from self._walk(name, skipped) if stat.S_ISDIR(info.st_mode) else ()

    def _leads_out(self, git: os.DirEntry[str]) -> bool:
        """As that of a worktree does."""
        if git.is_symlink() or git.is_dir():
            return git.is_symlink()
        target = os.fsdecode(Path(git).read_bytes()).removeprefix("gitdir:").strip()
        return os.path.isabs(target) or not (Path(git).parent / target).resolve().is_relative_to(self.original)

    def _copy(self, entries: Iterable[tuple[str, os.stat_result]]) -> None:
        for name, info in entries:
            source, target = self.original / name, self.root / name
            if stat.S_ISDIR(info.st_mode):
                target.mkdir(stat.S_IMODE(info.st_mode) | stat.S_IRWXU)
            elif stat.S_ISLNK(info.st_mode):
                target.symlink_to(self._link(name, os.readlink(source)))
            elif stat.S_ISREG(info.st_mode):
                shutil.copy2(source, target)

    def _link(self, name: str, text: str) -> str:
        """A link into the project leads into the copy, and any other to where it led."""
        target = os.path.normpath((self.original / name).parent / text)
        if not is_within(target, str(self.original)):
            return target
        return str(self.root) + target.removeprefix(str(self.original)) if os.path.isabs(text) else text

    def _versions(self, before: Sequence[Moment], after: Sequence[Moment]) -> dict[str, str]:
        """What the step's own run had left each file as, unless a later change tells what it found."""
        start = max((place for place, one in enumerate(before) if isinstance(one.event, RunStarted)), default=0)
        versions = {self._name_of(one): one.after for one in _changes(before[start:])}
        versions |= {self._name_of(one): one.before for one in reversed(list(_changes(after)))}
        if outside := sorted({one.path for one in _changes(after) if not self._name_of(one)}):
            self.remarks.append(f"Outside the project, and so as they are now: {some(outside)}.")
        versions.pop("", None)
        return versions

    def _put_back(self, versions: dict[str, str]) -> None:
        with closing(FileCheckpoints(checkpoint_store(), "", [str(self.root)], [], sys.maxsize)) as checkpoints:
            paths = {os.fsencode(self.root / name): version for name, version in versions.items()}
            now = checkpoints.save(paths, even_if_large=paths)
            wanted = (FileChange.of(path, now[path], paths[path]) for path in paths)
            changes = {one: checkpoints.can_make(one) for one in wanted if one.before != one.after}
            _, failed = checkpoints.make([one for one, is_possible in changes.items() if is_possible])
        if lost := failed + [one.path for one, is_possible in changes.items() if not is_possible]:
            self.remarks.append(f"No checkpoint can put these back, so they are as they are now: {some(lost)}.")


def _changes(moments: Iterable[Moment]) -> Iterator[FileChange]:
    for moment in moments:
        if isinstance(moment.event, FilesChanged | Rewound):
            yield from (change for change in moment.event.changes if not change.is_of_cache)
