"""A task's changes, stored so that they outlast its clone. All of it blocks."""

import os
from pathlib import Path
from typing import Literal

from msgspec import Struct

from treadle.core.display import Diff
from treadle.frontends.server.state_files import StateError, load, store
from treadle.host.git import Git

_MOST_COMPARED = 200
_LONGEST_PATCH = 30_000
_LARGEST_FILE = 2_000_000
_FATES = {"A": "new", "D": "deleted"}


class _Stored(Struct):
    v: Literal[1]
    diffs: list[Diff]


def patch_file(folder: Path) -> Path:
    """The whole of it, for `git apply`."""
    return folder / "changes.patch"


def load_diffs(folder: Path) -> list[Diff]:
    if (stored := load(folder / "changes.json", _Stored)) is None:
        raise StateError("The stored diff cannot be read. The task's patch or branch may still have the changes.")
    return stored.diffs


def store_diffs(git: Git, before: str, after: str, folder: Path) -> int:
    """Returns the number of files."""
    draft, compared = folder / "changes.draft", ("-r", "-M", before, after)
    git.run("diff-tree", "--patch", "--binary", f"--output={draft}", *compared)
    draft.replace(patch_file(folder))
    statuses, counts = (iter(git.names("diff-tree", form, *compared)) for form in ("--name-status", "--numstat"))
    diffs: list[Diff] = []
    for status in statuses:
        names = [next(statuses) for _ in range(2 if status.startswith("R") else 1)]
        added, removed, name = next(counts).split("\t", 2)
        if not name:  # a rename's two names follow
            next(counts), next(counts)
        is_text = added.isdigit()
        patch = _hunks(git, compared, names) if is_text and len(diffs) < _MOST_COMPARED else ""
        numbers = (int(added), int(removed)) if is_text else (0, 0)
        *old, new = map(_readable, names)
        diffs.append(Diff(new, patch, numbers[0], numbers[1], _FATES.get(status, ""), "".join(old)))
    store(folder / "changes.json", _Stored(1, diffs))
    return len(diffs)


def _hunks(git: Git, compared: tuple[str, ...], names: list[str]) -> str:
    as_binary = ("-c", f"core.bigFileThreshold={_LARGEST_FILE}")
    _, start, rest = git.run(*as_binary, "diff-tree", "--patch", *compared, "--", *names).partition("\n@@")
    hunks = _readable(start.lstrip() + rest)
    return hunks if len(hunks) <= _LONGEST_PATCH else hunks[:_LONGEST_PATCH].rpartition("\n")[0]


def _readable(text: str) -> str:
    return os.fsencode(text).decode(errors="replace")
