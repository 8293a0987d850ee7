"""Answers a session's approval requests and questions by calling the program's own functions."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from treadle.core import threads
from treadle.core.errors import describe
from treadle.core.events import Always, ApprovalRequested, LoggedEvent, QuestionAsked, Result
from treadle.core.extension import Extension
from treadle.engine.context import Answer, Prompt

Approve = Callable[[ApprovalRequested], Answer | Awaitable[Answer]]
Ask = Callable[[QuestionAsked], str | Awaitable[str]]


class Callbacks(Extension):
    answer: Callable[[str, Answer], None]

    def __init__(self, approve: Approve | None, ask: Ask | None, *, attended: bool, relayed: bool = False) -> None:
        self._functions = {ApprovalRequested: approve, QuestionAsked: ask}
        self.attended, self._relayed = attended, relayed
        self._asking: asyncio.Task[None] | None = None

    def can_answer(self, kind: type[Prompt]) -> bool:
        return self.attended or self._relayed or self._functions[kind] is not None

    def on_event(self, event: LoggedEvent) -> None:
        if isinstance(event, Prompt) and (function := self._functions[type(event)]):
            self._asking = asyncio.create_task(self._ask(function, event))
        elif isinstance(event, Result) and self._asking:
            self._asking.cancel()

    async def _ask(self, function: Approve | Ask, prompt: Prompt) -> None:
        try:
            answer = await threads.call(function, prompt)
        except Exception as error:
            logging.getLogger("treadle").warning("A callback failed, so its answer is no: %s", describe(error))
            answer = False
        self.answer(prompt.id, answer if isinstance(answer, bool | str | Always) else False)
