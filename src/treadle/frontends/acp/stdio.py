"""The process, from the editor's first message until it goes away."""

import asyncio
import logging
import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from acp import stdio_streams
from acp.agent.connection import AgentSideConnection

from treadle.app.language import choose_language
from treadle.core.errors import TreadleError, describe
from treadle.core.text import harmless
from treadle.frontends.acp.bridge import Bridge
from treadle.frontends.signals import exit_code, on_signals
from treadle.frontends.streams import divert_streams

LONGEST_MESSAGE = 100_000_000  # bytes


class _Bounded(asyncio.StreamReader):
    """Ends at a line that is over its source's limit. The SDK would go on gathering it for ever."""

    def __init__(self, source: asyncio.StreamReader) -> None:
        super().__init__()
        self._source, self.is_overrun = source, False

    async def readuntil(self, separator: Any = b"\n") -> bytes:
        try:
            return await self._source.readuntil(separator)
        except asyncio.LimitOverrunError:
            self.is_overrun = True
            return b""


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        error = record.exc_info and record.exc_info[1]
        return harmless(f"treadle: {record.getMessage()}" + (f": {describe(error)}" if error else ""))


async def serve(options: Mapping[str, Any]) -> int:
    """`options` are Agent's arguments. Returns the exit code."""
    if not all(stat.S_IFMT(os.fstat(number).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK) for number in (0, 1)):
        raise TreadleError("Its input and output must be pipes, as they are when an editor starts it.")
    if not os.environ.get("TREADLE_DEBUG"):
        handler = logging.StreamHandler()
        handler.setFormatter(_OneLine())
        logging.basicConfig(handlers=[handler])
    choose_language("auto")
    source, writer = await stdio_streams(LONGEST_MESSAGE)
    divert_streams()  # the SDK's have descriptors of their own
    signals = on_signals(writer.transport.abort)
    reader = _Bounded(source)
    await talk(options, reader, writer)
    if reader.is_overrun:
        raise TreadleError(f"A message from the editor is over the limit of {LONGEST_MESSAGE // 10**6} MB.")
    return exit_code(signals, otherwise=0)


async def talk(options: Mapping[str, Any], reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Until either stream ends."""
    bridge = Bridge(options)
    connection = AgentSideConnection(bridge, writer, reader, listening=False)  # type: ignore[arg-type]
    ends = [asyncio.create_task(connection.listen()), asyncio.create_task(writer.wait_closed())]
    try:
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for end in ends:
            end.cancel()
        await asyncio.gather(*ends, return_exceptions=True)
        with suppress(ConnectionError):
            await connection.close()
        await bridge.close()
