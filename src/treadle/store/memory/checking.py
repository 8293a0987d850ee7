"""What every store asks of a memory before it keeps it."""

import re
from datetime import UTC, datetime

from msgspec.structs import replace

from treadle.core.errors import TreadleError
from treadle.core.memory import KINDS, LONGEST_TEXT, SCOPES, Memory
from treadle.core.text import one_line, well_formed, with_lf

_LONGEST_KEY = 240  # bytes, which leaves room in a file's name


def checked(memory: Memory) -> Memory:
    """With a date, and with nothing that a file or a database would change."""
    text = with_lf(storable(memory.text)).strip()
    if not text:
        raise TreadleError("The memory is empty.")
    if len(text) > LONGEST_TEXT:
        raise TreadleError(f"A memory may have {LONGEST_TEXT:,} characters. Split it up.")
    if not is_key(memory.key):
        raise TreadleError(f"{one_line(memory.key, 40)!r} cannot be a key, since it must do as the name of a file.")
    for value, known in ((memory.scope, SCOPES), (memory.kind, KINDS)):
        if value not in known:
            raise TreadleError(f"{value!r} is none of {', '.join(known)}.")
    date = _label(memory.date) or datetime.now(UTC).isoformat(timespec="seconds")
    return replace(memory, text=text, source=_label(memory.source), date=date)


def is_key(key: str) -> bool:
    return bool(re.fullmatch(r"(?!\.)[^/\x00-\x1f\ud800-\udfff]+", key)) and len(key.encode()) <= _LONGEST_KEY


def storable(text: str) -> str:
    return well_formed(text).replace("\0", "")


def _label(text: str) -> str:
    return one_line(storable(text), 200).replace('"', "'")
