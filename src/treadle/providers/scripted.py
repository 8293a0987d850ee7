"""A model that plays a script, for tests that need no key, network or luck."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from treadle.core.errors import ModelError
from treadle.core.events import TextDelta
from treadle.core.messages import Reply, Request, Text, ToolCall, ToolResult, Usage, attachments_in
from treadle.core.protocols import Publish

Move = str | ToolCall | Iterable[str | ToolCall]
Step = Move | Callable[[Request], Move]

_BYTES_PER_TOKEN = 4


def call(tool: str, /, **arguments: Any) -> ToolCall:
    """A step in which the model calls a tool."""
    return ToolCall("", tool, arguments)


class ScriptedModel:
    """Answers each request with the next step.

    A step is text, a `call(...)`, a list of those for one reply, or a function from the request to one of those.
    A request for a summary takes no step, and gets `summary`.
    """

    name = "scripted"

    def __init__(self, steps: Iterable[Step], *, summary: Step = "Nothing of note.") -> None:
        self.requests: list[Request] = []
        self._steps, self._summary = iter(steps), summary

    @property
    def results(self) -> list[ToolResult]:
        """What the model was told about each of its calls, in order."""
        return [result for request in self.requests for result in request.results]

    async def reply(self, request: Request, publish: Publish) -> Reply:
        self.requests.append(request)
        await asyncio.sleep(0)  # a real model lets other tasks run
        step = self._summary if request.is_aside else next(self._steps, None)
        if step is None:
            raise ModelError(f"The script has no step for request {len(self.requests)}.")
        move = step(request) if callable(step) else step
        parts = [move] if isinstance(move, str | ToolCall) else list(move)
        blocks = tuple(Text(part) if isinstance(part, str) else part for part in parts)
        for block in blocks:
            if isinstance(block, Text):
                publish(TextDelta(block.text))
        read = len(msgspec.json.encode(request)) // _BYTES_PER_TOKEN
        read += sum(one.tokens for one in attachments_in(request.messages))
        usage = Usage(read, len(repr(parts)) // _BYTES_PER_TOKEN)
        return Reply(self.name, blocks, usage=usage)

    async def close(self) -> None:
        pass
