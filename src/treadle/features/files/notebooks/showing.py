"""Shows a notebook's cells and their outputs, a page at a time."""

import base64
import json
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from treadle.core.context import Context
from treadle.core.display import Summary
from treadle.core.encoding import decode
from treadle.core.errors import TreadleError
from treadle.core.media import PICTURE_TOKENS, Media
from treadle.core.messages import Json
from treadle.core.paths import shown
from treadle.core.text import count, without_escapes
from treadle.core.tool import ToolOutput
from treadle.features.files.changes import LARGEST_FILE, load
from treadle.features.files.notebooks.cells import NoNotebookError, Notebook, joined
from treadle.features.files.reading import Window, read
from treadle.features.files.seen import SeenFiles, digest_of

LONGEST_OUTPUT = 2_000  # of one cell among others
MOST_PICTURES = 8

_ROOM_FOR_NOTICES = 600
_SHARE_OF_WINDOW = 4  # the pictures of one call take at most a quarter
_PICTURE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "image/bmp")
_TEXT_TYPES = ("text/markdown", "text/plain", "text/latex", "application/json", "text/html")
_PLACEHOLDER = r"<[\w.]+ (object|at 0x)[^>]*>"  # what Python prints for an object that has no text
_EMBEDDED = r"(data:[\w/+.-]+;base64,)[\w+/=]{2000,}"


def read_notebook(path: Path, window: Window, seen: SeenFiles, context: Context) -> ToolOutput:
    """The window counts cells. A file that cannot be read as a notebook is shown as text, so that it can be mended."""
    info, name = context.host.stat(path), shown(context.host, path)
    if not info or not info.st_size or stat.S_ISDIR(info.st_mode):
        return read(path, window, seen, context)
    try:
        if info.st_size > LARGEST_FILE:
            raise NoNotebookError(f"{name} is over {LARGEST_FILE // 10**6} MB.")
        content = load(path, context) or b""
        notebook = Notebook(decode(content), name)
    except NoNotebookError as error:
        output = read(path, window, seen, context)
        return replace(output, text=f"[{error} It is shown as text.]\n{output.text}")
    state = seen.state(path, digest_of(content), content) | notebook.seen_state(path)
    return replace(_page(notebook, window.offset, window.limit, context), state=state)


def _page(notebook: Notebook, first: int, limit: int, context: Context) -> ToolOutput:
    total = len(notebook.cells)
    first = max(total + first + 1 if first < 0 else first, 1)
    if first > total:
        return ToolOutput(f"[There is no cell {first}: the notebook has {count(total, 'cell')}.]")
    texts: list[str] = []
    media: list[Media] = []
    room = context.output_limit - _ROOM_FOR_NOTICES
    most_pictures = min(MOST_PICTURES, context.window.size // _SHARE_OF_WINDOW // PICTURE_TOKENS or 1)
    for position in range(first - 1, min(first - 1 + (limit or total), total)):
        view = _CellView(notebook, position, context, most_pictures, is_alone=limit == 1)
        room -= len(view.text) + 1
        if texts and (room < 0 or len(media) + len(view.media) > most_pictures):
            break
        texts.append(view.text)
        media += view.media
    last = first + len(texts) - 1
    more = f" For more, Read with offset={last + 1}." if last < total else ""
    notice = f"[Cells {first}-{last} of {total}.{more} Edit changes text in a cell, and NotebookEdit whole cells.]"
    summary = Summary(f"{len(texts):,} of {count(total, 'cell')}")
    return ToolOutput("\n".join([*texts, notice]), display=summary, media=tuple(media))


class _CellView:
    def __init__(self, notebook: Notebook, position: int, context: Context, pictures: int, *, is_alone: bool) -> None:
        self.media: list[Media] = []
        self._context, self._is_alone = context, is_alone
        self._most_pictures = pictures if is_alone or "image" in context.takes else 0
        self._name = f"{notebook.name}, cell {notebook.ids[position]}"
        self._how_to_read_alone = f"Read with offset={position + 1}, limit=1"
        cell = notebook.cells[position]
        source = notebook.sources[position].replace("\r\n", "\n")
        if not is_alone:
            source = re.sub(_EMBEDDED, rf"\1[Cut. Before you replace this cell, {self._how_to_read_alone}.]", source)
        run = f' execution_count="{cell["execution_count"]}"' if cell.get("execution_count") is not None else ""
        rows = [f'<cell id="{notebook.ids[position]}" type="{cell["cell_type"]}"{run}>', source, "</cell>"]
        for tag, texts in (("output", self._outputs(cell)), ("attachments", self._attachments(cell))):
            if text := "".join(texts).rstrip("\n"):
                rows += [f"<{tag}>", self._cut(text), f"</{tag}>"]
        self.text = "\n".join(rows)

    def _outputs(self, cell: Json) -> Iterator[str]:
        outputs = cell.get("outputs")
        for output in outputs if isinstance(outputs, list) else ():
            match output:
                case {"output_type": "stream", "text": text}:
                    yield joined(text)
                case {"output_type": "error", "traceback": [_, *_] as traceback}:
                    yield "".join(f"{line}\n" for line in traceback)
                case {"output_type": "error"}:
                    yield f"{output.get('ename')}: {output.get('evalue')}\n"
                case {"data": dict(forms)}:
                    yield self._best_of(forms) + "\n"
                case _:
                    yield "[An output of an unknown kind.]\n"

    def _attachments(self, cell: Json) -> Iterator[str]:
        attachments = cell.get("attachments")
        for name, forms in attachments.items() if isinstance(attachments, dict) else ():
            yield f"{name}: {self._best_of(forms) if isinstance(forms, dict) else ''}\n"

    def _best_of(self, forms: Json) -> str:
        """An output comes in several forms, by their media types."""
        if kind := next((kind for kind in _PICTURE_TYPES if kind in forms), None):
            return self._picture(forms[kind])
        for kind in (kind for kind in _TEXT_TYPES if kind in forms):
            text = json.dumps(forms[kind], ensure_ascii=False) if kind.endswith("json") else joined(forms[kind])
            if not re.fullmatch(_PLACEHOLDER, text):
                return text
        return f"[Not shown: {', '.join(forms)}.]"

    def _picture(self, encoded: Any) -> str:
        from treadle.core.pictures import fitted

        if len(self.media) >= self._most_pictures:
            return (
                "[A picture, not shown.]"
                if self._most_pictures
                else f"[A picture. To see it, {self._how_to_read_alone}.]"
            )
        try:
            picture = fitted(base64.b64decode(joined(encoded)))
        except (ValueError, TreadleError):
            return "[A damaged picture.]"
        name = f"{self._name}, picture {len(self.media) + 1}"
        self.media.append(Media(picture.data, picture.media_type, name))
        return f"[Attached: {name}.]"

    def _cut(self, text: str) -> str:
        """A progress bar leaves its last state. Secrets are redacted before the cut, which could halve one."""
        lines = (line.rstrip("\r").rpartition("\r")[2] for line in without_escapes(text).split("\n"))
        text = self._context.redact("\n".join(lines))
        half = (self._context.output_limit // 2 if self._is_alone else LONGEST_OUTPUT) // 2
        if len(text) <= 2 * half:
            return text
        more = "" if self._is_alone else f" For more, {self._how_to_read_alone}."
        return f"{text[:half]}\n[Cut: the whole is {len(text):,} characters.{more}]\n{text[-half:]}"
