"""What a server asks of the client: the user's input, or a model's."""

from functools import partial
from typing import Any

import mcp_types as types

from treadle.core.context import Context
from treadle.core.errors import TreadleError
from treadle.features.mcp.forms import fill_in, open_page, quoted
from treadle.features.mcp.server import Server

LONGEST_SAMPLING = 100_000  # characters

_REFUSED = -1


class Answerer:
    """A server is heard only while a request to it is under way, so it cannot interrupt the user at will."""

    def __init__(self, server: Server) -> None:
        self._server = server

    async def elicit(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        name, errands = self._server.name, self._server.errands
        if isinstance(params, types.ElicitRequestURLParams):
            work = partial(open_page, name, params.message, params.url)
        else:
            work = partial(
                fill_in, name, params.message, params.requested_schema, translate=self._server.means.translate
            )
        answer = await errands[-1].wait_for(work) if errands else None
        return types.ElicitResult.model_validate(answer or {"action": "cancel"})

    async def sample(self, context: object, params: types.CreateMessageRequestParams) -> Any:
        errands = self._server.errands
        try:
            answer = await errands[-1].wait_for(partial(self._sample, params)) if errands else None
        except TreadleError as error:
            return types.ErrorData(code=types.INTERNAL_ERROR, message=str(error))
        return answer or types.ErrorData(code=_REFUSED, message="The user did not allow the request.")

    async def _sample(
        self, params: types.CreateMessageRequestParams, context: Context
    ) -> types.CreateMessageResult | None:
        """The model sees nothing of the conversation, and has no tools."""
        name, system = self._server.name, params.system_prompt or "Answer the last message."
        turns = [(message.role, _text_of(message)) for message in params.messages]
        prompt = turns[0][1] if len(turns) == 1 else "\n\n".join(f"{role}: {text}" for role, text in turns)
        if len(system + prompt) > LONGEST_SAMPLING:
            raise TreadleError(f"The request is over {LONGEST_SAMPLING:,} characters.")
        question = f"Let the MCP server {name} ask the model this, at your cost?"
        if await context.ask(question, ["Yes", "No"], about=quoted(f"{system}\n\n{prompt}"), own=True) != "Yes":
            return None
        text = context.redact(await context.consult(f"Answering the MCP server {name}", system, prompt))
        content = types.TextContent(text=text)
        return types.CreateMessageResult(
            role="assistant", content=content, model=context.model_name, stop_reason="endTurn"
        )


def _text_of(message: types.SamplingMessage) -> str:
    blocks = message.content_as_list
    return "\n".join(one.text if isinstance(one, types.TextContent) else f"[{one.type}, left out]" for one in blocks)
