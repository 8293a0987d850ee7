"""Serves one client on stdin and stdout, until it leaves or a signal comes."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, BinaryIO, cast

import mcp_types as types
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from treadle.core import threads
from treadle.frontends.mcp_server.service import Service
from treadle.frontends.signals import on_signals
from treadle.frontends.streams import claim_streams

_LAST_WORDS_SECONDS = 0.1  # for the results of calls that a signal has stopped
_PIECE = 65_536
_ID = rb'"id"\s*:\s*(-?\d{1,18}|"[\w .:-]{0,100}")'
_FIELD = rb'"(?:jsonrpc|method)"\s*:\s*"[^"]*"'
_ID_AT_THE_START = rb"\s*\{\s*(?:%b\s*,\s*)*%b\s*," % (_FIELD, _ID)
_ID_AT_THE_END = rb"[{,]\s*%b\s*(?:,\s*%b\s*)*\}\s*\Z" % (_ID, _FIELD)


async def serve_on_stdio(service: Service) -> None:
    await service.check()
    is_over = asyncio.Event()
    signals = on_signals(is_over.set)
    serving = asyncio.create_task(_serve(service))
    serving.add_done_callback(lambda _: is_over.set())
    await is_over.wait()
    await service.close()
    if signals:
        await asyncio.wait([serving], timeout=_LAST_WORDS_SECONDS)
        serving.cancel()
    else:
        await serving


async def _serve(service: Service) -> None:
    megabytes = service.agents.settings.limits.body_megabytes

    async def refuse(request_id: types.RequestId | None) -> None:
        cause = f"The message is over {megabytes} MB (server.limits.bodyMegabytes)."
        error = types.ErrorData(code=types.INVALID_REQUEST, message=cause)
        await outgoing.send(SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=request_id, error=error)))

    # The SDK's own reader has no limit, and no signal can end its wait or its writer's.
    source, sink = claim_streams()
    reader = os.fdopen(source, "rb", closefd=False)  # a thread may still wait on it at the exit
    lines = _lines(reader, megabytes * 10**6, refuse)
    try:
        async with stdio_server(cast(Any, lines), cast(Any, _Writer(sink))) as (incoming, outgoing):
            await service.server.run(incoming, outgoing, service.server.create_initialization_options())
    except* BrokenPipeError:
        pass  # the client has left


class _Writer:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    async def write(self, text: str) -> None:
        rest = memoryview(text.encode())
        while rest:
            rest = rest[await threads.call(os.write, self._descriptor, rest) :]

    async def flush(self) -> None:
        pass


async def _lines(
    source: BinaryIO, longest: int, refuse: Callable[[types.RequestId | None], Awaitable[None]]
) -> AsyncIterator[str]:
    while line := await threads.call(source.readline, longest + 1):
        if len(line) > longest and not line.endswith(b"\n"):
            await refuse(await threads.call(_skip_to_the_end, line, source))
        elif line.strip():
            yield line.decode("utf-8-sig", errors="replace")


def _skip_to_the_end(start: bytes, source: BinaryIO) -> types.RequestId | None:
    """Returns the message's id, which clients put before the parameters or after them."""
    end = start[-1_000:]
    while not end.endswith(b"\n") and (piece := source.readline(_PIECE)):
        end = (end + piece)[-1_000:]
    found = re.match(_ID_AT_THE_START, start) or re.search(_ID_AT_THE_END, end)
    if not found:
        return None
    return found[1][1:-1].decode() if found[1].startswith(b'"') else int(found[1])
