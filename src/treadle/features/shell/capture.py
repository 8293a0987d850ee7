"""Holds a command's output in flat memory: its head and tail, with the rest in a capped file."""

import codecs
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from treadle.core.context import Context
from treadle.core.encoding import decode
from treadle.core.text import without_escapes

LARGEST_SPILL = 50_000_000

_LONGEST_SECRET = 1_000
_NEAR = 300  # a cut moves this far to fall between lines
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


def locale_encoding(env: Mapping[str, str]) -> str:
    """The encoding that the locale variables name, unless that is UTF-8."""
    locale = env.get("LC_ALL") or env.get("LC_CTYPE") or env.get("LANG", "")
    with suppress(LookupError):
        name = codecs.lookup(locale.partition(".")[2].partition("@")[0] or "utf-8").name
        return {"utf-8": "", "gb2312": "gbk"}.get(name, name)
    return ""


class Capture:
    def __init__(self, limit: int, encoding: str, context: Context) -> None:
        self._half = limit // 2
        self._encoding, self._context = encoding, context
        self._kept = bytearray()  # once anything is dropped: the head, then the tail
        self._dropped = 0
        self._spill_path: Path | None = None
        self._spill: BinaryIO | None = None
        self._spilled = 0
        self._unsaved = b""  # the start of a line, which may be the start of a secret

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        excess = len(self._kept) - 2 * self._half
        with suppress(OSError):  # a full disk costs only the file
            if self._spill_path:
                self._save(chunk)
            elif excess > 0:
                self._spill_path, self._spill = self._context.new_blob()
                self._save(bytes(self._kept))
        if excess > 0:
            del self._kept[self._half : self._half + excess]
            self._dropped += excess

    def take(self, *, final: bool) -> str:
        """What came since the last take. Half a character waits for its other half, unless this is the end."""
        data = bytes(self._kept)
        end = len(data) if final else _end_of_whole_characters(data)
        del self._kept[:end]
        dropped, self._dropped = self._dropped, 0
        if final:
            self.close()
        return self._head_and_tail(data[:end], dropped) if dropped else self._text(data[:end])

    def readable(self, data: bytes) -> str:
        """Any stretch of output as text, without the halves of characters at its ends."""
        return self._text(data[: _end_of_whole_characters(data)].lstrip(_CONTINUATION_BYTES))

    def close(self) -> None:
        if self._spill:
            with suppress(OSError), self._spill:
                self._save(b"", is_last=True)
            self._spill = None

    def _head_and_tail(self, data: bytes, dropped: int) -> str:
        head, tail = data[: self._half], data[self._half :]
        head_end = head.rfind(b"\n", -_NEAR)
        head = head[:head_end] if head_end > 0 else head[: _end_of_whole_characters(head)]
        tail_start = tail.find(b"\n", 0, _NEAR)
        tail = tail[tail_start + 1 :] if tail_start >= 0 else tail.lstrip(_CONTINUATION_BYTES)
        saved = f"The first {LARGEST_SPILL // 10**6} MB are" if self._spilled >= LARGEST_SPILL else "All of it is"
        where = f" {saved} in {self._spill_path}: use Read or Grep." if self._spill_path else ""
        notice = f"[Cut: the whole is {len(data) + dropped:,} bytes.{where}]"
        return f"{self._text(head)}\n{notice}\n{self._text(tail)}"

    def _save(self, chunk: bytes, *, is_last: bool = False) -> None:
        if self._spill and self._spilled < LARGEST_SPILL:
            data = self._unsaved + chunk
            end = len(data) if is_last else max(data.rfind(b"\n") + 1, len(data) - _LONGEST_SECRET)
            self._unsaved = data[end:]
            text = self._context.redact(data[:end].decode("latin-1"))
            self._spilled += self._spill.write(text.encode("latin-1")[: LARGEST_SPILL - self._spilled])
            self._spill.flush()

    def _text(self, data: bytes) -> str:
        try:
            text = data.decode()
        except UnicodeDecodeError:  # line by line: one program's GBK can stand beside another's UTF-8
            text = "\n".join(map(self._line, data.split(b"\n")))
        if "\r" in text:
            text = "\n".join(map(_without_returns, text.split("\n")))
        return without_escapes(text).replace("\0", "␀").rstrip("\n")

    def _line(self, line: bytes) -> str:
        for encoding in filter(None, ("utf-8", self._encoding)):
            with suppress(UnicodeDecodeError):
                return line.decode(encoding)
        # The space keeps a line that starts with FF FE from being taken for UTF-16.
        return decode(b" " + line + b"\n")[1:-1]


def _without_returns(line: str) -> str:
    """A progress bar leaves only its last state, as on a terminal. Any other CR ends a line."""
    line = line.rstrip("\r")
    return line.rpartition("\r")[2] if "%" in line or "\x1b" in line else line.replace("\r", "\n")


def _end_of_whole_characters(data: bytes) -> int:
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    decoder.decode(data[-3:])
    return len(data) - len(decoder.getstate()[0])
