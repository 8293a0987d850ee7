"""Reads the files that a message names with an @."""

import re
from collections import deque
from contextlib import suppress

from treadle.core.context import Context
from treadle.core.errors import ToolError
from treadle.core.messages import Json, ToolCall
from treadle.core.protocols import Host
from treadle.core.text import starts_of

MOST_FILES = 20
MOST_RESULTS = 3  # what they hold, in tool results of the largest size

_LINES = re.compile(r"(?::|#L)(\d{1,9})(?:-L?(\d{1,9}))?")
_AROUND_A_LINE = 40


async def attach(mentions: deque[str], tool: str, context: Context) -> None:
    """Empties `mentions` as it goes, so that an interrupt leaves the rest for the next request."""
    room = MOST_RESULTS * context.output_limit
    read: list[Json] = []
    while mentions:
        arguments = _arguments(mentions.popleft(), context.host)
        if not arguments or arguments in read:
            continue
        if room <= 0 or len(read) == MOST_FILES:
            context.note(f"{arguments['file_path']} is not attached, for lack of room. Read it if you need it.")
            continue
        read.append(arguments)
        room -= len((await context.attach(ToolCall("", tool, arguments))).text)


def _arguments(word: str, host: Host) -> Json | None:
    """The arguments that read the file, and any lines, that the word starts with. The longest name wins."""
    name = next((start for start in starts_of(word) if _exists(start, host)), None)
    if name is None:
        return None
    if not (lines := _LINES.match(word, len(name))):
        return {"file_path": name}
    first = int(lines[1])
    if not lines[2]:
        return {"file_path": name, "offset": max(first - _AROUND_A_LINE, 1), "limit": 2 * _AROUND_A_LINE}
    return {"file_path": name, "offset": first, "limit": max(int(lines[2]) - first + 1, 1)}


def _exists(name: str, host: Host) -> bool:
    with suppress(OSError, ValueError, ToolError):
        return host.stat(host.resolve(name)) is not None
    return False
