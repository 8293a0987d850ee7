"""The index of a project: its words, symbols and meanings. Start at `index.py`.

This module stays light, as every start imports it.
"""

import os
from contextlib import suppress
from pathlib import Path

from treadle.host.folders import without_waiting
from treadle.store.home import project_folder

_MANY_FILES = 300
_LARGE_INDEX = 4_000_000  # bytes, which is about that many files


def database_file(root: Path) -> Path:
    return project_folder(root) / "index.db"


def knowledge_file(root: Path) -> Path:
    return project_folder(root) / "knowledge.json"


def has_much_to_search(root: Path) -> bool:
    """Judged without a look at the project's files."""
    with suppress(OSError):
        if knowledge_file(root).exists() or database_file(root).stat().st_size > _LARGE_INDEX:
            return True
    return tracked_files(root) >= _MANY_FILES


def tracked_files(root: Path) -> int:
    """From the header of git's index. 0 unless the folder is the top of a repository or a worktree."""
    with suppress(OSError, ValueError):
        git = root / ".git"
        if git.is_file():
            git = root / os.fsdecode(_start_of(git, 4096).removeprefix(b"gitdir:").strip())
        if (header := _start_of(git / "index", 12)).startswith(b"DIRC"):
            return int.from_bytes(header[8:])
    return 0


def _start_of(path: Path, size: int) -> bytes:
    with open(path, "rb", buffering=0, opener=without_waiting) as file:
        return file.read(size) or b""
