"""An editor's text of a file, and the bytes that it would be if it were saved as the file is."""

import re
from itertools import islice
from pathlib import Path
from typing import Protocol

from treadle.core.diffs import changed_blocks
from treadle.core.encoding import Encoding, detect
from treadle.core.text import with_lf

LARGEST_BUFFER = 2_000_000
_SAMPLES = 5  # runs of text that is not ASCII
_EDITORS_DEFAULTS = ("utf-8", "latin-1", "cp1250", "cp1251", "cp1252", "gbk", "big5", "cp932", "cp949")


class Buffers(Protocol):
    """The files as an editor has them. Nothing here raises."""

    agreed: dict[Path, str]  # the plain text that each file last shared with the disk, in any session of this editor

    @property
    def can_write(self) -> bool: ...

    async def read(self, path: Path) -> str | None:
        """None if the editor does not say."""

    async def write(self, path: Path, text: str) -> bool:
        """Whether the editor has taken it. It may save the file too, in its own way."""


def plain(text: str) -> str:
    """Without what editors do not agree on: a byte order mark, the kind of line break, and those at the end."""
    return _normalized(text).rstrip("\n")


def text_in(content: bytes) -> str | None:
    """The decoded content. None unless it is text that could be written back byte for byte."""
    encoding = detect(content)
    if not encoding:
        return None
    try:
        text = encoding.decode(content)
        return text if encoding.encode(text) == content else None
    except UnicodeError:
        return None


def is_misread(text: str, content: bytes) -> bool:
    """Whether an editor has taken the file for another encoding. Some give no text for a file that they cannot read."""
    saved = text_in(content) or ""
    if not text or any(mark in text and mark not in saved for mark in "\0\ufffd"):
        return True
    if all(run[0] in text for run in islice(re.finditer(r"[^\0-\x7f]+", saved), _SAMPLES)):
        return False
    samples = islice(re.finditer(rb"[\x80-\xff]{1,12}", content), _SAMPLES)
    garbled = (sample[0].decode(name, "replace") for sample in samples for name in _EDITORS_DEFAULTS)
    return any(one in text and one not in saved for one in garbled)


def saved_like(content: bytes, text: str) -> bytes:
    """`text` in the encoding of `content`, whose lines keep their ends. Raises UnicodeError if it does not fit."""
    encoding = detect(content) or Encoding()
    saved, typed = encoding.decode(content), _normalized(text)
    if _breaks_at_the_end(typed) < _breaks_at_the_end(saved):  # some editors leave out the last
        typed += "\n"
    if "\r" not in saved:
        return encoding.encode(typed)
    old, new = _lines(saved), _lines(typed)
    ends = re.findall(r"\r\n?|\n", saved)
    usual = max(("\r\n", "\n", "\r"), key=ends.count)
    lines: list[str] = []
    position = 0
    for block in changed_blocks(_lines(_normalized(saved)), new):
        lines += old[position : block.old_start]
        lines += (line.replace("\n", usual) for line in new[block.new_start : block.new_end])
        position = block.old_end
    mixed = "".join(lines + old[position:])
    return encoding.encode(mixed if _normalized(mixed) == typed else typed.replace("\n", usual))  # a CR has met an LF


def distance(first: str, second: str) -> int:
    """How many lines are in only one of the two texts."""
    blocks = changed_blocks(plain(first).splitlines(), plain(second).splitlines())
    return sum(one.old_end - one.old_start + one.new_end - one.new_start for one in blocks)


def _normalized(text: str) -> str:
    return with_lf(text.removeprefix("\ufeff"))


def _breaks_at_the_end(text: str) -> int:
    return len(_normalized(text)) - len(plain(text))


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n", text)
