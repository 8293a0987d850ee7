"""Shows part of a file, of any size, in flat memory."""

import codecs
import hashlib
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from treadle.core.context import Context
from treadle.core.display import Summary
from treadle.core.encoding import Encoding, detect
from treadle.core.errors import ToolError
from treadle.core.media import media_type_of
from treadle.core.paths import missing, open_as_seen, shown
from treadle.core.text import count
from treadle.core.tool import ToolOutput
from treadle.features.files.seen import SeenFiles

USUAL_LINES = 2_000
LINE_WIDTH = 2_000
LARGEST_COUNTED = 50_000_000  # no tool changes a larger file, so it needs no digest, and reading stops with the page
_CHUNK = 1 << 20
_ROOM_FOR_NOTICES = 600
_UNSAVED = "[This has unsaved changes from the editor. Commands and searches see the file without them.]"


class Window(NamedTuple):
    offset: int  # the first line, from 1; a negative one counts from the end
    limit: int  # 0 is the usual number
    column: int  # the first character of each line, from 1


class Page:
    """Takes a text piece by piece, and keeps only the lines in its window."""

    def __init__(self, window: Window, room: int) -> None:
        self.rows: list[str] = []
        self.total = 0
        self.is_counted = True  # whether `total` is that of the whole text
        self._first = max(window.offset, 1)
        self._last = self._first + (window.limit or USUAL_LINES) - 1
        self._skip = window.column - 1
        self._room = room - _ROOM_FOR_NOTICES
        self._width = min(LINE_WIDTH * (10 if window.limit == 1 else 1), self._room // 2)
        self._kept = ""  # what is shown of the current line so far
        self._length = 0  # of all of that line so far

    def fill(self, pieces: Iterable[str], *, to_the_end: bool = True) -> None:
        for piece in pieces:
            if piece and self.total >= self._last and not to_the_end:
                self.is_counted = False
                return
            breaks = piece.count("\n")
            if self.total >= self._last or self.total + breaks + 1 < self._first:
                self.total += breaks
                self._length = len(piece) - piece.rfind("\n") - 1 if breaks else self._length + len(piece)
                continue
            *ended, rest = piece.split("\n")
            for part in ended:
                self._extend(part)
                self._end_line()
            self._extend(rest)
        if self._length:
            self._end_line()

    def notice(self) -> str:
        last = self._first + len(self.rows) - 1
        if not self.total:
            return "[The file is empty.]"
        if not self.rows:
            return f"[There is no line {self._first}: the file has {count(self.total, 'line')}.]"
        if not self.is_counted:
            return f"[Lines {self._first}-{last} of a very large file. For more, Read with offset={last + 1}.]"
        if last < self.total:
            return f"[Lines {self._first}-{last} of {self.total}. For more, Read with offset={last + 1}.]"
        return f"[Lines {self._first}-{last} of {self.total}.]" if self._first > 1 else ""

    def summary(self) -> Summary:
        if not self.is_counted:
            return Summary(count(len(self.rows), "line"))
        return Summary(f"{len(self.rows):,} of {count(self.total, 'line')}")

    def _extend(self, part: str) -> None:
        start = max(self._skip - self._length, 0)
        self._kept += part[start : start + self._width - len(self._kept)]
        self._length += len(part)

    def _end_line(self) -> None:
        self.total += 1
        if self._first <= self.total <= self._last:
            row = f"{self.total}\t" + self._kept.removesuffix("\r")
            if self._length > (reached := self._skip + self._width):
                more = f"offset={self.total}, limit=1, column={reached + 1}"
                row += f" [Cut: the line has {self._length} characters. For more, Read with {more}.]"
            self._room -= len(row) + 1
            if self._room < 0 and self.rows:
                self._last = self.total - 1
            else:
                self.rows.append(row)
        self._kept, self._length = "", 0


def read(path: Path, window: Window, seen: SeenFiles, context: Context) -> ToolOutput:
    info = context.host.stat(path)
    if info is None:
        raise missing(context.host, path)
    if stat.S_ISDIR(info.st_mode):
        return _list(path, window, context)
    is_huge = info.st_size > LARGEST_COUNTED
    digest = hashlib.sha256()
    with open_as_seen(path, context) as file:
        start = file.read(_CHUNK)
        if media_type := media_type_of(start):
            from treadle.features.files.media import read_media

            return read_media(file, shown(context.host, path), media_type, window.offset, window.limit, context)
        encoding = detect(start, partial=bool(file.read(1)))
        if encoding is None:
            raise ToolError(
                f"{shown(context.host, path)} is a binary file of {count(info.st_size, 'byte')}. "
                "Read cannot show it. If you need to look inside, use a command that knows the format."
            )
        if window.offset < 0:
            window = window._replace(offset=_count_lines(file, encoding, context) + window.offset + 1)
        page = Page(window, context.output_limit)
        page.fill(_pieces(file, encoding, None if is_huge else digest.update), to_the_end=not is_huge)
    unsaved = _UNSAVED if path in context.grant.unsaved else ""
    text = "\n".join(filter(None, [*page.rows, page.notice(), unsaved]))
    content = start if len(start) < _CHUNK else None
    state = None if is_huge else seen.state(path, digest.hexdigest(), content)
    return ToolOutput(text, display=page.summary(), state=state)


def _count_lines(file: BinaryIO, encoding: Encoding, context: Context) -> int:
    page = Page(Window(1, 1, 1), context.output_limit)
    page.fill(_pieces(file, encoding))
    return page.total


def _pieces(file: BinaryIO, encoding: Encoding, on_bytes: Callable[[bytes], None] | None = None) -> Iterator[str]:
    """The file's text, a chunk at a time. A long ASCII start says nothing of the encoding, so what follows decides."""
    file.seek(0)
    decoder = codecs.getincrementaldecoder(encoding.name)("replace")
    bom = encoding.bom
    is_undecided = encoding == Encoding()
    start = b""
    while chunk := file.read(_CHUNK):
        if on_bytes:
            on_bytes(chunk)
        if is_undecided and not chunk.isascii():
            if start and (found := detect(start + chunk, partial=len(chunk) == _CHUNK)):
                decoder = codecs.getincrementaldecoder(found.name)("replace")
            is_undecided = False
        yield decoder.decode(chunk.removeprefix(bom))
        start = start or chunk[:8192]
        bom = b""
    yield decoder.decode(b"", final=True)


def _list(folder: Path, window: Window, context: Context) -> ToolOutput:
    names = context.host.listing(folder)
    first = max(window.offset, 1)
    part = names[first - 1 :][: window.limit or min(500, context.output_limit // 40)]
    heading = f"{shown(context.host, folder)}/ is a folder with {count(len(names), 'entry', 'entries')}."
    more = [f"[For more, Read with offset={first + len(part)}.]"] if first + len(part) <= len(names) else []
    return ToolOutput("\n".join([heading, *part, *more]), display=Summary(count(len(names), "entry", "entries")))
