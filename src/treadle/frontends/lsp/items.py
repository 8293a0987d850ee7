"""A suggestion in the two forms that editors take."""

import re

from treadle.app.completing.buffer import Buffer, Point
from treadle.core.messages import Json
from treadle.core.text import one_line
from treadle.frontends.lsp.positions import PositionEncoding

_TEXT_KIND = 1  # CompletionItemKind.Text
_PLAIN_FORMAT = 1  # InsertTextFormat.PlainText
_KEEP_INDENTATION = 1  # InsertTextMode.asIs
_LONGEST_WORD = 200


def inline_list(text: str, buffer: Buffer, cursor: Point, encoding: PositionEncoding) -> Json:
    """Editors give these lines the buffer's own endings."""
    here = _position(buffer, cursor, encoding)
    return {"items": [{"insertText": text, "range": {"start": here, "end": here}}] if text else []}


def menu_list(text: str, buffer: Buffer, cursor: Point, encoding: PositionEncoding) -> Json:
    """A menu keeps only what matches the word before the cursor, so the item starts with that."""
    if not text.strip():
        return {"isIncomplete": True, "items": []}
    before = buffer.lines[cursor.line][max(cursor.column - _LONGEST_WORD, 0) : cursor.column]
    word = re.split(r"\W", before)[-1]
    whole = word + text
    start = Point(cursor.line, cursor.column - len(word))
    label, _, more = whole.strip().partition("\n")
    span = {"start": _position(buffer, start, encoding), "end": _position(buffer, cursor, encoding)}
    item = {
        "label": one_line(label, 80) + (" …" if more else ""),
        "kind": _TEXT_KIND,
        "detail": "Treadle",
        "documentation": whole,
        "filterText": whole.partition("\n")[0] or label,
        "insertTextFormat": _PLAIN_FORMAT,
        "insertTextMode": _KEEP_INDENTATION,
        "textEdit": {"range": span, "newText": whole.replace("\n", buffer.line_ending)},
    }
    return {"isIncomplete": True, "items": [item]}


def _position(buffer: Buffer, point: Point, encoding: PositionEncoding) -> Json:
    return {"line": point.line, "character": encoding.units(buffer.lines[point.line], point.column)}
