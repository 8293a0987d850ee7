"""The format of a log: one JSON record a line, each chained to the one before by its hash."""

import codecs
import hashlib
from collections.abc import Iterable, Iterator

import msgspec

from treadle.core.errors import TreadleError
from treadle.core.events import LoggedEvent

FORMAT_VERSION = 1

_OPENING = b'{"v":%d,"time":"' % FORMAT_VERSION
_HASH_KEY = b',"hash":"'


class Record(msgspec.Struct, frozen=True):
    v: int
    time: str
    prev: str
    event: LoggedEvent
    hash: str


class Damage(msgspec.Struct, frozen=True):
    line: int
    what: str
    is_torn: bool = False  # its write never ended, by a kill or a full disk, so it never counted

    def __str__(self) -> str:
        return f"line {self.line} {self.what}"


class _Version(msgspec.Struct):
    v: int


def encode(event: LoggedEvent, time: str, prev: str) -> tuple[bytes, str]:
    """The line and its hash: SHA-256 of the line's bytes up to the `hash` key."""
    body = msgspec.json.encode({"v": FORMAT_VERSION, "time": time, "prev": prev, "event": event})[:-1]
    digest = hashlib.sha256(body).hexdigest()
    return b'%s%s%s"}\n' % (body, _HASH_KEY, digest.encode()), digest


def decode(lines: Iterable[bytes]) -> Iterator[Record | Damage]:
    """Every record that can be read, and word of whatever is wrong. Damage never hides what follows it."""
    prev = ""
    for number, raw in enumerate(lines, 1):
        line = raw.removeprefix(codecs.BOM_UTF8).replace(b"\0", b"").strip()  # a crash can leave runs of NUL
        if not line:
            continue
        try:
            if (version := msgspec.json.decode(line, type=_Version).v) > FORMAT_VERSION:
                raise TreadleError(f"This session is in format {version}, which needs a newer Treadle.")
            record = msgspec.json.decode(line, type=Record)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            yield Damage(number, "cannot be read", _is_torn(line))
            continue
        if hashlib.sha256(line.rpartition(_HASH_KEY)[0]).hexdigest() != record.hash:
            yield Damage(number, "was changed")
        elif record.prev != prev:
            yield Damage(number, "does not follow the record before it")
        prev = record.hash
        yield record


def _is_torn(line: bytes) -> bool:
    """Cutting a record short hides nothing: the next one, or the anchor, still names its hash."""
    is_whole = line[:-66].endswith(_HASH_KEY) and line.endswith(b'"}')
    return _OPENING.startswith(line[: len(_OPENING)]) and not is_whole
