"""How the Language Server Protocol marks where each message ends, in either direction."""

import re
from collections.abc import Iterator

from treadle.core.errors import TreadleError

_HEADER = re.compile(rb"(?i)content-length: *(\d{1,12})\r?\n(?:[^\r\n]+\r?\n){0,4}\r?\n")
_LONGEST_HEADER = 65_536
_LONGEST_MESSAGE = 500_000_000  # an editor sends the whole of any file that it opens


class FramingError(TreadleError):
    """The stream holds something else."""


def framed(body: bytes) -> bytes:
    return b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


class Frames:
    """Cuts a stream into messages. Lines before a header, such as a banner, are passed over."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._length: int | None = None

    def feed(self, data: bytes) -> Iterator[bytes]:
        self._buffer += data
        while True:
            if self._length is None:
                header = _HEADER.search(self._buffer)
                if not header:
                    if len(self._buffer) > _LONGEST_HEADER:
                        raise FramingError("The input is not the Language Server Protocol.")
                    return
                self._length, end = int(header[1]), header.end()
                if self._length > _LONGEST_MESSAGE:
                    raise FramingError(f"A message is over the limit of {_LONGEST_MESSAGE // 10**6} MB.")
                del self._buffer[:end]
            if len(self._buffer) < self._length:
                return
            body = bytes(self._buffer[: self._length])
            del self._buffer[: self._length]
            self._length = None
            yield body
