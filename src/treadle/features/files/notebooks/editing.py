"""Plans what NotebookEdit, and Edit, do to a notebook."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from treadle.core.context import Context
from treadle.core.diffs import diff_of
from treadle.core.errors import ToolError
from treadle.core.paths import missing, shown
from treadle.core.text import some
from treadle.features.files import changes
from treadle.features.files.changes import Change
from treadle.features.files.matching import find
from treadle.features.files.notebooks.cells import NoNotebookError, Notebook
from treadle.features.files.notebooks.rewriting import Rewriter
from treadle.features.files.replacing import replace_text, with_endings_of
from treadle.features.files.seen import SeenFiles

if TYPE_CHECKING:
    from treadle.features.files.tools import NotebookEditInput

_STALE_OUTPUTS = " Its outputs are kept, and are those of the old code."


class _Opened:
    def __init__(self, path: Path, seen: SeenFiles, context: Context) -> None:
        self.path, self.name = path, shown(context.host, path)
        if (before := changes.load(path, context)) is None:
            raise missing(context.host, path)
        self._before = before
        self._encoding, text = changes.text_of(self.name, before)
        self.notebook = Notebook(text, self.name)
        has_same_cells = self.notebook.seen_state(path).items() <= context.state.items()
        is_in_view = has_same_cells and seen.is_in_view(path, context)
        self.is_known = is_in_view or changes.is_up_to_date(path, before, seen, context)

    def change(self, text: str, report: Callable[[Notebook], str]) -> Change:
        after = Notebook(text, self.name)
        outlines = self.notebook.outline(), after.outline()
        content = changes.encoded(self.name, text, self._encoding)
        diff = diff_of(self.name, *outlines)
        state = after.seen_state(self.path) if self.is_known else None
        return Change(self.path, self._before, content, diff, report(after), self._encoding, outlines, state)


def plan_cell_edit(path: Path, args: "NotebookEditInput", seen: SeenFiles, context: Context) -> Change:
    try:
        opened = _Opened(path, seen, context)
    except NoNotebookError as error:
        raise ToolError(f"{error} Use Edit or Write on it.") from None
    if not opened.is_known:
        why = "changed, or left your context, after you read it" if seen.digest(path, context) else "has not been read"
        raise ToolError(f"{opened.name} {why}, so nothing was written. Read it first.")
    if args.edit_mode != "insert" and not args.cell_id:
        raise ToolError(f"Give the cell_id of the cell to {args.edit_mode}, as Read shows it.")
    position = opened.notebook.position_of(args.cell_id) if args.cell_id else -1
    if args.edit_mode == "delete":
        return _delete(opened, position)
    if args.new_source is None:
        raise ToolError("Give the whole text of the cell as new_source.")
    changes.refuse_to_lose_secrets(opened.name, "\n".join(opened.notebook.sources), args.new_source, context)
    if args.edit_mode == "insert":
        return _insert(opened, position + 1, args.cell_type or "code", args.new_source)
    return _replace(opened, position, args.cell_type, args.new_source)


def plan_text_edit(path: Path, old: str, new: str, everywhere: bool, seen: SeenFiles, context: Context) -> Change:
    """Plan an Edit in the cells as Read shows them. Text that is only in the JSON around them is changed there."""
    try:
        opened = _Opened(path, seen, context) if old else None
    except NoNotebookError:
        opened = None
    if not opened:
        return changes.plan_edit(path, old, new, everywhere, context)
    notebook = opened.notebook
    holders = _cells_holding(notebook, old)
    ids = some([notebook.ids[position] for position in holders], 10)
    if not holders and old in notebook.text.replace("\r\n", "\n"):
        return _if_still_a_notebook(changes.plan_edit(path, old, new, everywhere, context), opened.name)
    if len(holders) > 1 and not everywhere:
        raise ToolError(f"{opened.name} was not changed. old_string is in the cells {ids}. Give more of its lines.")
    changes.refuse_to_lose_secrets(opened.name, "\n".join(notebook.sources), old + new, context)
    if not holders:
        advice = "Copy it from one cell as Read shows it, or replace the whole cell with NotebookEdit."
        raise ToolError(f"{opened.name} was not changed. No cell holds old_string. {advice}")
    try:
        sources = {n: replace_text(notebook.sources[n], old, new, everywhere=everywhere).text for n in holders}
    except ToolError as error:
        raise ToolError(f"{opened.name} was not changed. In the cell {ids}: {error}") from None
    stale = _STALE_OUTPUTS if any(notebook.cells[position].get("outputs") for position in holders) else ""
    return opened.change(Rewriter(notebook).with_sources(sources), lambda _: f"Edited {ids} in {opened.name}.{stale}")


def _cells_holding(notebook: Notebook, old: str) -> list[int]:
    old = old.replace("\r\n", "\n")
    matches = {position: find(source.replace("\r\n", "\n"), old) for position, source in enumerate(notebook.sources)}
    holders = [position for position, found in matches.items() if found]
    return [position for position in holders if not matches[position][0].tolerated] or holders


def _if_still_a_notebook(change: Change, name: str) -> Change:
    try:
        Notebook(change.encoding.decode(change.after), name)
    except NoNotebookError as error:
        raise ToolError(f"{name} was not changed, as that would damage it: {error}") from None
    return change


def _replace(opened: _Opened, position: int, cell_type: str | None, source: str) -> Change:
    notebook = opened.notebook
    cell = notebook.cells[position]
    where = f"the cell {notebook.ids[position]} in {opened.name}"
    text = Rewriter(notebook).with_sources({position: with_endings_of(notebook.sources[position], source)})
    if cell_type and cell_type != cell["cell_type"]:
        text = Rewriter(Notebook(text, opened.name)).with_type(position, cell_type)
        lost = "attachments" if cell_type == "code" else "outputs"
        report = f"Replaced {where}, which is now {cell_type}."
        if cell.get(lost):
            report += f" Its {lost} are gone."
    elif text == notebook.text:
        report = f"Nothing changed, as {where} already has this source."
    else:
        report = f"Replaced {where}."
        if cell.get("outputs"):
            report += _STALE_OUTPUTS
    return opened.change(text, lambda _: report)


def _insert(opened: _Opened, position: int, cell_type: str, source: str) -> Change:
    def report(after: Notebook) -> str:
        place = f"after {after.ids[position - 1]}" if position else "at the top, as no cell_id was given"
        shift = _renumbering(after, position + 1, "up")
        return f"Inserted the {cell_type} cell {after.ids[position]} in {opened.name}, {place}.{shift}"

    return opened.change(Rewriter(opened.notebook).with_new_cell(position, cell_type, source), report)


def _delete(opened: _Opened, position: int) -> Change:
    notebook = opened.notebook

    def report(after: Notebook) -> str:
        shift = _renumbering(after, position, "down")
        return f"Deleted the cell {notebook.ids[position]} from {opened.name}.{shift}"

    return opened.change(Rewriter(notebook).without_cell(position), report)


def _renumbering(notebook: Notebook, start: int, direction: str) -> str:
    """A warning, if the cells from `start` on have no ids and so go by their positions."""
    if notebook.has_ids or start >= len(notebook.cells):
        return ""
    return f" The number of each later cell has gone {direction} by one."
