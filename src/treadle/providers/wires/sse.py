"""Server-sent events, from bytes that may be split anywhere."""

import codecs

from treadle.core.errors import ModelError

LONGEST_EVENT = 64_000_000
_LONGEST_LINE = 8_000_000


class EventSplitter:
    """Yields each event's data. Names and ids are left out: the model APIs repeat them inside the data."""

    def __init__(self) -> None:
        self._partial = bytearray()
        self._data: list[bytes] = []
        self._size = 0
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[str]:
        if not chunk:
            return []
        fresh = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r")
        self._size += len(chunk)
        events = []
        for piece in fresh.splitlines(keepends=True):  # for bytes, that is at CR, LF and CRLF only
            self._partial += piece
            if not piece.endswith((b"\r", b"\n")):
                continue
            line = bytes(self._partial).rstrip(b"\r\n").removeprefix(codecs.BOM_UTF8)
            self._partial.clear()
            if line.startswith(b"data:") or line == b"data":
                self._data.append(line[5:].removeprefix(b" "))
            elif not line and self._data:
                events.append(b"\n".join(self._data).decode(errors="replace"))
                self._data, self._size = [], 0
        if self._size > LONGEST_EVENT:
            raise ModelError(f"The server sent over {LONGEST_EVENT // 10**6} MB without ending an event.")
        return events


class LineSplitter:
    """For Ollama's own endpoints, where each line is an event."""

    def __init__(self) -> None:
        self._partial = b""

    def feed(self, chunk: bytes) -> list[str]:
        *lines, self._partial = (self._partial + chunk).split(b"\n")
        if len(self._partial) > _LONGEST_LINE:
            raise ModelError(f"The server sent over {_LONGEST_LINE // 10**6} MB without ending a line.")
        return [line.decode(errors="replace") for line in lines]
