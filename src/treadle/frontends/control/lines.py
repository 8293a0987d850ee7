"""One JSON object to a line, each way."""

import json
from typing import Any

import msgspec

from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.core.text import one_line, well_formed

LONGEST_IN = 100_000_000  # bytes
LONGEST_OUT = 1024 * 1024  # characters: at a longer line, the Python SDK gives up the whole session

_SMALLEST_ROOM = 100


def decoded(line: bytes) -> Json | TreadleError:
    try:
        try:
            value = msgspec.json.decode(line)
        except ValueError:  # Python writes NaN, and half of a surrogate pair, which JSON has not
            value = json.loads(well_formed(json.dumps(json.loads(line), ensure_ascii=False)))
    except (ValueError, RecursionError):
        value = None
    if isinstance(value, dict):
        return value
    return TreadleError(f"A line of input is not a JSON object: {one_line(line[:400].decode(errors='replace'))}")


def encoded(fields: Json) -> bytes:
    """Without the two characters at which JavaScript would break the line."""
    try:
        line = msgspec.json.encode(fields)
    except UnicodeEncodeError:
        line = well_formed(json.dumps(msgspec.to_builtins(fields), ensure_ascii=False)).encode()
    return line.replace("\u2028".encode(), rb"\u2028").replace("\u2029".encode(), rb"\u2029")


def fits(line: bytes) -> bool:
    return len(line) < LONGEST_OUT or len(line.decode()) < LONGEST_OUT


def fitted(fields: Json) -> bytes:
    """The encoded line, with the longest texts and lists cut if it would be too long."""
    line, room = encoded(fields), LONGEST_OUT
    while not fits(line) and room > _SMALLEST_ROOM:
        room //= 2
        line = encoded(_cut(fields, room))
    return line


def _cut(value: Any, room: int) -> Any:
    if isinstance(value, str) and len(value) > room:
        return f"{value[:room]}\n[Cut from {len(value):,} characters. The session's log has them all.]"
    if isinstance(value, dict):
        return {key[:room]: _cut(item, room) for key, item in list(value.items())[:room]}
    if isinstance(value, list | tuple):
        return [_cut(item, room) for item in value[:room]]
    return value
