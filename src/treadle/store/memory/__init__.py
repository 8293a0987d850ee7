"""Where memories are kept. Every start imports this module, and none of the others until there is a memory.

The two stores are `files.py` and `postgres.py`. Both search through `ranking.py`.
"""

import os
from contextlib import suppress
from pathlib import Path

from treadle.core.memory import Scope
from treadle.store.home import project_folder, treadle_home

_LONGEST_POINTER = 10_000  # bytes of a `.git` or `gitdir` file, which holds one path


def memory_folders(folder: Path) -> dict[Scope, Path]:
    return {"project": project_folder(project_of(folder)) / "memory", "user": treadle_home() / "memory"}


def project_of(folder: Path) -> Path:
    """The folders and worktrees of one repository are one project, unless it holds the home folder."""
    home = Path.home().resolve()
    above = (one for one in (folder, *folder.parents) if not home.is_relative_to(one))
    top = next((one for one in above if os.path.lexists(one / ".git")), None)
    return _main_worktree(top) if top else folder


def _main_worktree(top: Path) -> Path:
    """A `.git` file could name any repository, so the repository must name it back."""
    with suppress(OSError, ValueError):
        own = _named_in(top / ".git")
        if own.parts[-3:-1] == (".git", "worktrees") and _named_in(own / "gitdir") == top / ".git":
            return own.parents[2]
    return top


def _named_in(file: Path) -> Path:
    is_pointer = file.is_file() and file.stat().st_size <= _LONGEST_POINTER
    text = os.fsdecode(file.read_bytes()) if is_pointer else ""
    return (file.parent / text.removeprefix("gitdir:").strip()).resolve()
