"""Gives the text of a notebook after a change to its cells. No other byte of it differs."""

import json
import re
from collections.abc import Mapping
from itertools import count

from treadle.core.diffs import changed_blocks
from treadle.core.messages import Json
from treadle.features.files.notebooks.cells import Notebook
from treadle.features.files.notebooks.json_text import Container, Part, Splice, Style, spliced
from treadle.features.files.seen import digest_of

_CELLS, _CELL, _SOURCE = 1, 2, 3  # how deep each lies
_FIRST_MINOR_WITH_IDS = 5
_ONLY_IN_CODE: Json = {"execution_count": None, "outputs": []}
_LINE_OF_A_STRING = r"(?>[^\\]|\\[^n])*+\\n|.+"


class Rewriter:
    def __init__(self, notebook: Notebook) -> None:
        self._notebook, self._text = notebook, notebook.text
        top = Container.at(self._text, 0)
        self._style = Style.of(self._text, top)
        self._cells = Container.at(self._text, top.member("cells").value_start)

    def with_sources(self, sources: Mapping[int, str]) -> str:
        """With new sources for some cells, by their positions."""
        splices = []
        for position, source in sources.items():
            old = Container.at(self._text, self._cells.parts[position].start).member("source")
            if source != self._notebook.sources[position]:
                splices += self._in_string(old, source) if isinstance(old.value, str) else self._in_list(old, source)
        return spliced(self._text, splices)

    def with_type(self, position: int, cell_type: str) -> str:
        """The format allows outputs only in code, and attachments only outside it."""
        text, start = self._text, self._cells.parts[position].start
        old = Container.at(text, start).member("cell_type")
        text = spliced(text, [Splice(old.value_start, old.end, self._style.spell(cell_type))])
        if cell_type != "code":
            for key in _ONLY_IN_CODE:
                text = self._without_member(text, start, key)
            return text
        for key, value in _ONLY_IN_CODE.items():
            if key not in self._notebook.cells[position]:
                text = self._with_member(text, start, key, value)
        return self._without_member(text, start, "attachments")

    def with_new_cell(self, position: int, cell_type: str, source: str) -> str:
        cell = self._style.spell(self._new_cell(cell_type, source), _CELL)
        splice = self._style.replacing(self._text, self._cells, _CELLS, range(position, position), [cell])
        return spliced(self._text, [splice])

    def without_cell(self, position: int) -> str:
        splice = self._style.replacing(self._text, self._cells, _CELLS, range(position, position + 1), [])
        return spliced(self._text, [splice])

    def _in_list(self, old: Part, source: str) -> list[Splice]:
        container, lines = Container.at(self._text, old.value_start), source.splitlines(keepends=True)
        splices = []
        for block in changed_blocks(old.value, lines):
            spelt = [self._style.spell(line) for line in lines[block.new_start : block.new_end]]
            taken = range(block.old_start, block.old_end)
            splices.append(self._style.replacing(self._text, container, _SOURCE, taken, spelt))
        return splices

    def _in_string(self, old: Part, source: str) -> list[Splice]:
        start, end = old.value_start + 1, old.end - 1
        spellings = {json.loads(f'"{line}"'): line for line in re.findall(_LINE_OF_A_STRING, self._text[start:end])}
        lines = re.findall(r"[^\n]*\n|[^\n]+", source)
        return [Splice(start, end, "".join(spellings.get(line) or self._style.spell(line)[1:-1] for line in lines))]

    def _with_member(self, text: str, start: int, key: str, value: object) -> str:
        """Where Jupyter, which sorts the keys, would put it."""
        cell = Container.at(text, start)
        place = next((n for n, part in enumerate(cell.parts) if part.key > key), len(cell.parts))
        member = self._style.spell(key) + self._style.colon + self._style.spell(value)
        return spliced(text, [self._style.replacing(text, cell, _CELL, range(place, place), [member])])

    def _without_member(self, text: str, start: int, key: str) -> str:
        cell = Container.at(text, start)
        places = [range(n, n + 1) for n, part in enumerate(cell.parts) if part.key == key]
        return spliced(text, [self._style.replacing(text, cell, _CELL, place, []) for place in places[-1:]])

    def _new_cell(self, cell_type: str, source: str) -> Json:
        """Laid out like the cells that are there."""
        notebook, others = self._notebook, self._notebook.cells
        as_strings = bool(others) and all(isinstance(other["source"], str) for other in others)
        cell = {"cell_type": cell_type, "metadata": {}, "source": source if as_strings else source.splitlines(True)}
        if cell_type == "code":
            cell |= _ONLY_IN_CODE
        minor = notebook.content.get("nbformat_minor")
        if (isinstance(minor, int) and minor >= _FIRST_MINOR_WITH_IDS) or (others and notebook.has_ids):
            cell["id"] = self._new_id()
        model = next((other for other in others if other["cell_type"] == cell_type), others[0] if others else {})
        keys = sorted(cell) if list(model) == sorted(model) else [*(key for key in model if key in cell), *cell]
        return {key: cell[key] for key in keys}

    def _new_id(self) -> str:
        """Not random, so that the user approves the very cell that is written."""
        seed = digest_of(self._text.encode(errors="replace"))
        ids = (digest_of(f"{seed}{attempt}".encode())[:8] for attempt in count())
        return next(one for one in ids if f'"{one}"' not in self._text)
