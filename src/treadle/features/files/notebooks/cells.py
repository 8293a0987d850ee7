"""What a notebook holds, and the names that its cells go by."""

import json
import re
from pathlib import Path
from typing import Any

from treadle.core.errors import ToolError
from treadle.core.messages import Json
from treadle.core.text import some
from treadle.features.files.seen import digest_of

_BY_POSITION = r"cell-(\d{1,9})"


class NoNotebookError(ToolError):
    """The file is damaged, or is not in format 4."""


class Notebook:
    def __init__(self, text: str, name: str) -> None:
        self.text, self.name = text, name
        try:
            self.content: Json = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise NoNotebookError(f"{name} is not valid JSON ({error}).") from None
        cells = self.content.get("cells") if isinstance(self.content, dict) else None
        if not isinstance(cells, list):
            raise NoNotebookError(f"{name} has no list of cells, so it is not a notebook in format 4.")
        if damaged := [position for position, cell in enumerate(cells) if not _is_cell(cell)]:
            raise NoNotebookError(f"In {name}, cell-{damaged[0]} lacks a proper cell_type or source.")
        self.cells: list[Json] = cells
        self.sources = [joined(cell["source"]) for cell in cells]
        self._own_ids = [cell.get("id") if isinstance(cell.get("id"), str) else "" for cell in cells]
        self.has_ids = all(self._own_ids) and len(set(self._own_ids)) == len(cells)
        self.ids: list[str] = self._own_ids if self.has_ids else [f"cell-{n}" for n in range(len(cells))]

    def position_of(self, cell_id: str) -> int:
        if cell_id in self.ids:
            return self.ids.index(cell_id)
        if self._own_ids.count(cell_id) == 1:
            return self._own_ids.index(cell_id)
        # Where the ids themselves look like positions, one that is absent has been deleted.
        numbered = re.fullmatch(_BY_POSITION, cell_id)
        is_plain = not any(re.fullmatch(_BY_POSITION, one) for one in self.ids)
        if numbered and is_plain and int(numbered[1]) < len(self.cells):
            return int(numbered[1])
        raise ToolError(f"{self.name} has no cell {cell_id!r}. Its cells: {some(self.ids, 40) or 'none'}.")

    def seen_state(self, path: Path) -> Json:
        """Marks the cells as seen. It ignores outputs, so that running a notebook makes no edit stale."""
        cells = [(cell_id, cell["cell_type"]) for cell_id, cell in zip(self.ids, self.cells, strict=True)]
        key = "cells:" + str(path).encode(errors="backslashreplace").decode()
        return {key: digest_of(json.dumps([cells, self.sources]).encode())}

    def outline(self) -> str:
        """The cells as plain text, for a diff that people can read however the JSON is spelt."""
        rows = []
        for cell_id, cell, source in zip(self.ids, self.cells, self.sources, strict=True):
            rows.append(f"# %% [{cell['cell_type']}] {cell_id if self.has_ids else ''}".rstrip())
            rows.append(source)
            rows += (f"# [with {part}]" for part in ("outputs", "attachments") if cell.get(part))
        return "".join(f"{row}\n" for row in rows)


def joined(text: Any) -> str:
    """The format lets any text be a list of lines."""
    return "".join(map(str, text)) if isinstance(text, list) else str(text)


def _is_cell(cell: Any) -> bool:
    if not isinstance(cell, dict) or not isinstance(cell.get("cell_type"), str):
        return False
    source = cell.get("source")
    return isinstance(source, str) or (isinstance(source, list) and all(isinstance(line, str) for line in source))
