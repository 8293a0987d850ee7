"""What the user has entered in this project: one JSON object a line."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from prompt_toolkit.history import History

from treadle.core.encoding import decode
from treadle.store.home import make_private_folder, private_opener, project_folder

FORMAT_VERSION = 1
MOST_ENTRIES = 2_000
LONGEST_ENTRY = 100_000

_BYTES_READ = 2_000_000


class StoredHistory(History):
    def __init__(self, root: Path, redact: Callable[[str], str]) -> None:
        super().__init__()
        self._path, self._redact = project_folder(root) / "history.jsonl", redact

    def load_history_strings(self) -> Iterator[str]:
        """Newest first. A line that cannot be read costs only itself."""
        data = b""
        with suppress(OSError), open(self._path, "rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _BYTES_READ, 0))
            data = file.read()
        for entry in reversed(decode(data).split("\n")[-MOST_ENTRIES:]):
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                yield str(json.loads(entry)["text"])

    def store_string(self, string: str) -> None:
        if len(string) > LONGEST_ENTRY:
            return
        entry = json.dumps({"v": FORMAT_VERSION, "text": self._redact(string)})
        with suppress(OSError):  # the message itself matters more
            make_private_folder(self._path.parent)
            with open(self._path, "ab", buffering=0, opener=private_opener) as file:
                file.write(f"{entry}\n".encode())
