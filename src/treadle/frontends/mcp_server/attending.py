"""One request's time with an operation: its progress and its questions, in the way of the client's era."""

import asyncio
import logging
from contextlib import suppress
from itertools import count
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from treadle.core.errors import describe
from treadle.engine.context import Prompt
from treadle.engine.inside import Inside
from treadle.frontends.mcp_server.forms import Form, form_for
from treadle.frontends.mcp_server.operations import Operation, Outcome

RequestContext = ServerRequestContext[Any, Any]

_PULSE_SECONDS = 15  # many clients give up on a call that is silent for a minute
_FORMS = types.ClientCapabilities(elicitation=types.ElicitationCapability(form=types.FormElicitationCapability()))


class Attendant:
    def __init__(self, operation: Operation, context: RequestContext, *, has_a_conversation: bool) -> None:
        """Only in a conversation is there a rest of the session to allow something for."""
        self._operation, self._context, self._may_remember = operation, context, has_a_conversation
        self._can_ask = context.session.check_client_capability(_FORMS)
        self._reports = count(1)
        self._eliciting: tuple[Prompt, asyncio.Task[None]] | None = None

    async def attend(self, responses: types.InputResponses) -> Outcome | types.InputRequiredResult:
        """Until the operation ends, or has a question for a client that answers by a retry."""
        operation = self._operation
        response = responses.get(self._key)  # an answer to an earlier question has another key
        if (asked := operation.asked) and isinstance(response, types.ElicitResult):
            operation.answer(asked, self._form(asked).answer_in(response))
        operation.attendants += 1
        try:
            return await self._until_done_or_asked()
        except asyncio.CancelledError:
            if operation.attendants == 1:
                operation.stop("The call was cancelled.")
            raise
        finally:
            operation.attendants -= 1
            self._stop_eliciting()

    async def _until_done_or_asked(self) -> Outcome | types.InputRequiredResult:
        operation = self._operation
        while True:
            while operation.steps:
                await self._report(operation.steps.popleft())
            if operation.task.done():
                return operation.task.result()
            if (asked := operation.asked) and not self._can_ask:
                operation.answer(asked, None)
            elif asked and self._context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                request = types.ElicitRequest(params=self._form(asked).params)
                return types.InputRequiredResult(input_requests={self._key: request}, request_state=operation.state)
            elif asked is not (self._eliciting and self._eliciting[0]):
                self._stop_eliciting()
                self._eliciting = (asked, asyncio.create_task(self._elicit(asked))) if asked else None
            try:
                async with asyncio.timeout(_PULSE_SECONDS):
                    await operation.news()
            except TimeoutError:
                await self._report("Waiting for an answer" if operation.asked else "Still working")

    async def _elicit(self, prompt: Prompt) -> None:
        form, answer = self._form(prompt), None
        try:
            message, schema = form.params.message, form.params.requested_schema
            answer = form.answer_in(await self._context.session.elicit_form(message, schema, self._context.request_id))
        except Exception as error:
            logging.getLogger("treadle").warning("The client gave no answer, which counts as no: %s", describe(error))
        self._eliciting = None
        self._operation.answer(prompt, answer)

    def _stop_eliciting(self) -> None:
        if self._eliciting:
            self._eliciting[1].cancel()
        self._eliciting = None

    async def _report(self, step: str) -> None:
        with suppress(Exception):  # a client that has left is no reason to lose the run
            await self._context.session.report_progress(next(self._reports), message=step)

    def _form(self, prompt: Prompt) -> Form:
        """A diff holds lines of the file as they are, and the client may show it to a model."""
        form = form_for(prompt, may_remember=self._may_remember)
        if session := self._operation.session:
            form.params.message = Inside(session).redacted(form.params.message)
        return form

    @property
    def _key(self) -> str:
        return f"question-{self._operation.prompts}"
