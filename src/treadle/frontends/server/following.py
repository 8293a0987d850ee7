"""One client's stream of a session's events.

Logged events are read from the log at the client's own pace, so none is lost and none waits in memory. Only the live
ones queue up, and a client that falls far behind goes without those until the next logged event.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from treadle.core.events import Event

_MOST_QUEUED = 1_000_000  # bytes
_CHUNK = 100_000
_LOOK_SECONDS = 2  # for a log that another process writes
_PING_SECONDS = 15


class _Line(msgspec.Struct):
    time: str
    event: msgspec.Raw


def frame_of(event: Event) -> bytes:
    try:
        return b'data: {"event":%s}\n\n' % msgspec.json.encode(event)
    except UnicodeEncodeError:  # half a character. The reply that follows has it whole.
        return b""


class Follower:
    def __init__(self, log: Path, agent_id: str, after: int, state: Callable[[], object]) -> None:
        """`after` is the number of the last event that the client has: its line in the log."""
        self.agent_id = agent_id
        self._log, self._after, self._state = log, after, state
        self._offset = self._line = self._queued = 0
        self._queue = deque[int | bytes]()  # a frame, or how far to read the log
        self._has_news = asyncio.Event()
        self._skips_live = self._is_over = False
        self._state_has_changed = True

    def logged(self) -> None:
        if self._queue and isinstance(self._queue[-1], int):
            self._queue.pop()
        self._queue.append(self._size())
        self._skips_live = False
        self._has_news.set()

    def live(self, frame: bytes) -> None:
        if self._queued + len(frame) > _MOST_QUEUED:
            self._queue, self._queued = deque([self._size()]), 0
            self.skip_live()
        if not self._skips_live:
            self._queue.append(frame)
            self._queued += len(frame)
        self._has_news.set()

    def skip_live(self) -> None:
        """Drop live events until the next logged one, since a text with a gap would mislead."""
        self._skips_live = True

    def state_changed(self) -> None:
        self._state_has_changed = True
        self._has_news.set()

    def end(self) -> None:
        """End the stream, once all that is queued has been sent."""
        self._is_over = True
        self._has_news.set()

    async def frames(self, until: float) -> AsyncIterator[bytes]:
        """`until` is the Unix time at which the client's token expires."""
        pinged = time.monotonic()
        while time.time() < until:
            if self._queue:
                for chunk in self._next_chunks():
                    if chunk:
                        yield chunk
                    await asyncio.sleep(0)
            elif self._state_has_changed:
                self._state_has_changed = False
                yield b"event: state\ndata: %s\n\n" % msgspec.json.encode(self._state())
            elif self._is_over:
                return
            elif time.monotonic() - pinged > _PING_SECONDS:  # or a proxy would hang up
                pinged = time.monotonic()
                yield b": ping\n\n"
            else:
                await self._news(min(_LOOK_SECONDS, until - time.time()))

    async def _news(self, seconds: float) -> None:
        self._has_news.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._has_news.wait()
        if not self._queue and self._size() > self._offset:
            self.logged()

    def _next_chunks(self) -> Iterator[bytes]:
        if isinstance(size := self._queue[0], int):
            self._queue.popleft()
            while self._offset < size and (lines := self._lines_up_to(size)):
                yield b"".join(map(self._frame_of_line, lines))
            return
        frames = []
        while self._queue and isinstance(frame := self._queue[0], bytes):
            self._queue.popleft()
            self._queued -= len(frame)
            frames.append(frame)
        yield b"".join(frames)

    def _lines_up_to(self, size: int) -> list[bytes]:
        """Whole lines only, since a crash may have torn the last."""
        lines, end = [], min(size, self._offset + _CHUNK)
        with suppress(OSError), open(self._log, "rb") as file:
            file.seek(self._offset)
            while self._offset < end and (line := file.readline()).endswith(b"\n"):
                lines.append(line)
                self._offset += len(line)
        return lines

    def _frame_of_line(self, line: bytes) -> bytes:
        self._line += 1
        if self._line > self._after:
            with suppress(msgspec.MsgspecError, UnicodeError, RecursionError):  # `treadle audit --verify` reports it
                record = msgspec.json.decode(line.strip(b"\0\xef\xbb\xbf"), type=_Line)
                return b"id: %d\ndata: %s\n\n" % (self._line, msgspec.json.encode(record))
        return b""

    def _size(self) -> int:
        try:
            return self._log.stat().st_size
        except OSError:
            return 0
