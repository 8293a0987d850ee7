"""Where the user's own words are kept: what they have entered in a project, and what they are editing."""

import json
import os
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from treadle.core.encoding import decode
from treadle.store.home import make_private_folder, private_opener, project_folder, treadle_home

FORMAT_VERSION = 1
MOST_ENTRIES = 2_000
LONGEST_STORED = 100_000

_BYTES_READ = 2_000_000


def read_history(root: Path) -> list[str]:
    """Oldest first. A line that cannot be read costs only itself."""
    data, entries = b"", []
    with suppress(OSError), open(_history_file(root), "rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _BYTES_READ, 0))
        data = file.read()
    for line in decode(data).replace("\r", "\n").split("\n"):
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            entries.append(json.loads(line)["text"])
    return [text for text in entries[-MOST_ENTRIES:] if text and isinstance(text, str)]


def add_to_history(root: Path, text: str) -> None:
    if len(text) > LONGEST_STORED or not text.strip():
        return
    with suppress(OSError):  # the message itself matters more
        make_private_folder(_history_file(root).parent)
        with open(_history_file(root), "a+b", buffering=0, opener=private_opener) as file:
            file.seek(max(file.tell() - 1, 0))
            start = "" if file.read(1) in b"\n" else "\n"
            file.write(f"{start}{json.dumps({'v': FORMAT_VERSION, 'text': text})}\n".encode())


def scratch_folder() -> AbstractContextManager[str]:
    """A folder that no command of the agent's can read or change."""
    from tempfile import TemporaryDirectory

    return TemporaryDirectory(prefix="draft-", dir=make_private_folder(treadle_home()))


def _history_file(root: Path) -> Path:
    return project_folder(root) / "history.jsonl"
