"""Finds the files that a message names with an @."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from treadle.core.errors import ToolError
from treadle.core.messages import Json
from treadle.core.protocols import Host

MOST_MENTIONS = 20

_MOST_TRIED = 300
_MENTION = re.compile(r'(?<![A-Za-z0-9_@])@(?:"([^"\n]{1,500})"|([^\s@]{0,500}@?[^\s@]{1,500}))')
# Chinese puts no space after a name, so it may end wherever the script changes, or at any mark.
_POSSIBLE_END = re.compile(r"[^\w/-]|(?<=[\x00-\x7f])[^\x00-\x7f]|$")
_LINES = re.compile(r"(?::|#L)(\d{1,9})(?:-L?(\d{1,9}))?")
_AROUND_A_LINE = 40


def mentions(text: str, host: Host) -> Iterator[Json]:
    """The arguments of a Read for each."""
    found = (arguments for match in islice(_candidates(text), _MOST_TRIED) if (arguments := _arguments(match, host)))
    return islice({str(arguments): arguments for arguments in found}.values(), MOST_MENTIONS)


def _candidates(text: str) -> Iterator[re.Match[str]]:
    return filter(None, (_MENTION.match(text, sign.start()) for sign in re.finditer("@", text)))


def _arguments(match: re.Match[str], host: Host) -> Json | None:
    word = match[1] or match[2]
    ends = [len(word)] if match[1] else [end.start() for end in _POSSIBLE_END.finditer(word)][:20]
    name = next((word[:end] for end in reversed(ends) if _exists(word[:end], word[end:], host)), None)
    if name is None:
        return None
    if not (lines := _LINES.match(word, len(name))):
        return {"file_path": name}
    first = int(lines[1])
    if not lines[2]:
        return {"file_path": name, "offset": max(first - _AROUND_A_LINE, 1), "limit": 2 * _AROUND_A_LINE}
    return {"file_path": name, "offset": first, "limit": max(int(lines[2]) - first + 1, 1)}


def _exists(name: str, rest: str, host: Host) -> bool:
    """`app` in the decorator `@app.route` is no mention of a folder of that name."""
    if not any(map(str.isalnum, name)) or re.match(r"\.[A-Za-z]|\(", rest):
        return False
    with suppress(OSError, ValueError, ToolError):
        return host.stat(host.resolve(name)) is not None
    return False
