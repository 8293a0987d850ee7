"""Brings runs to rest before the server stops, so that no call is cut short that need not be."""

import asyncio

from treadle.core.context import Context
from treadle.core.effects import Invoke, ReadPath
from treadle.core.events import Event, Relayed, Result, ToolDecided, ToolFinished
from treadle.core.extension import Extension
from treadle.core.messages import ToolCall


class Brake(Extension):
    """Once it is on, no request or call starts, in subagents either."""

    is_on = False

    async def before_request(self, context: Context) -> None:
        await self._hold()

    async def before_tool(self, call: ToolCall, context: Context) -> ToolCall:
        await self._hold()
        return call

    async def _hold(self) -> None:
        if self.is_on:
            await asyncio.Event().wait()  # until the session is suspended


class CallsAtWork(set[tuple[str, str]]):
    """The running calls, by agent id and call id, that could not simply be made again after a restart."""

    def notice(self, event: Event, agent_id: str = "") -> None:
        match event:
            case Relayed():
                self.notice(event.event, event.agent_id)
            case ToolDecided(call, True) if any(not isinstance(one, ReadPath | Invoke) for one in event.effects):
                self.add((agent_id, call.id))
            case ToolFinished(call_id):
                self.discard((agent_id, call_id))
            case Result() if not agent_id:
                self.clear()
