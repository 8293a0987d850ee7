"""What a server says unasked: news, or a request for the user's input, a model's, or the roots."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct

from treadle.core.context import Context
from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.features.mcp.client.messages import NO_SUCH_METHOD, Call, RpcError, read_as
from treadle.features.mcp.forms import fill_in, open_page, quoted
from treadle.features.mcp.server import Server

LONGEST_SAMPLING = 100_000  # characters

_REFUSED = -1


class _Elicitation(Struct, rename="camel"):
    message: str
    mode: str | None = None
    url: str = ""
    requested_schema: Json = {}


class _Turn(Struct):
    role: str
    content: Json | list[Json]

    @property
    def text(self) -> str:
        parts = self.content if isinstance(self.content, list) else [self.content]
        return "\n".join(str(one["text"]) if "text" in one else f"[{one.get('type')}, left out]" for one in parts)


class _Sampling(Struct, rename="camel"):
    messages: list[_Turn]
    system_prompt: str | None = None


class Answerer:
    """A server is heard only while a request to it is under way, so it cannot interrupt the user at will."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self.lists_changed = asyncio.Event()

    def hear(self, notification: Call) -> None:
        match notification.method.removeprefix("notifications/"), notification.params:
            case (("tools/list_changed" | "prompts/list_changed" | "resources/list_changed"), _):
                self.lists_changed.set()
            case "resources/updated", {"uri": str(uri)}:
                self._server.updated |= {one for one in self._server.followed if _is_within(uri, one)}
            case "message", {"level": level, "data": data}:
                self._server.write_log(f"{level}: {data}")

    async def answer(self, request: Call) -> Json:
        match request.method:
            case "ping":
                return {}
            case "roots/list":
                return {"roots": [{"uri": Path(folder).as_uri()} for folder in self._server.services.folders]}
            case "elicitation/create" if self._server.services.can_ask:
                return await self._elicit(read_as(_Elicitation, request.params)) or {"action": "cancel"}
            case "sampling/createMessage" if self._server.services.can_ask:
                if sample := await self._with_the_user(partial(self._sample, read_as(_Sampling, request.params))):
                    return sample
                raise RpcError("The user did not allow the request.", _REFUSED)
        raise RpcError(f"This client does not support {request.method}.", NO_SUCH_METHOD)

    async def _with_the_user(self, work: Callable[[Context], Coroutine[Any, Any, Json | None]]) -> Json | None:
        active_calls = self._server.active_calls
        return await active_calls[-1].wait_for(work) if active_calls else None

    async def _elicit(self, asked: _Elicitation) -> Json | None:
        name, translate = self._server.name, self._server.services.translate
        if asked.mode == "url":
            return await self._with_the_user(partial(open_page, name, asked.message, asked.url))
        read_as(dict[str, Json], asked.requested_schema.get("properties") or {})
        return await self._with_the_user(
            partial(fill_in, name, asked.message, asked.requested_schema, translate=translate)
        )

    async def _sample(self, asked: _Sampling, context: Context) -> Json | None:
        """The model sees nothing of the conversation, and has no tools."""
        name, system, turns = self._server.name, asked.system_prompt or "Answer the last message.", asked.messages
        prompt = turns[0].text if len(turns) == 1 else "\n\n".join(f"{turn.role}: {turn.text}" for turn in turns)
        if len(system + prompt) > LONGEST_SAMPLING:
            raise TreadleError(f"The request is over {LONGEST_SAMPLING:,} characters.")
        question = f"Let the MCP server {name} ask the model this, at your cost?"
        if await context.ask(question, ["Yes", "No"], about=quoted(f"{system}\n\n{prompt}"), own=True) != "Yes":
            return None
        text = context.redact(await context.consult(f"Answering the MCP server {name}", system, prompt))
        content = {"type": "text", "text": text}
        return {"role": "assistant", "content": content, "model": context.model_name, "stopReason": "endTurn"}


def _is_within(uri: str, followed: str) -> bool:
    """A server may report a change to a part of a resource."""
    return uri == followed or uri.startswith(f"{followed.removesuffix('/')}/")
