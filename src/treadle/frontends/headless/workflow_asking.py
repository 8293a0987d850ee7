"""Puts a workflow's approvals and questions to the person at the terminal."""

import asyncio
import json
import os
import termios
from contextlib import suppress

from treadle.core.display import Summary, diffs_in
from treadle.core.events import Always, ApprovalRequested, QuestionAsked
from treadle.frontends.headless.workflow_progress import Board
from treadle.workflows.performing import question_for


class Asker:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._owner = ""
        self._answer: asyncio.Future[str | None] | None = None

    async def approve(self, request: ApprovalRequested) -> bool | str | Always:
        lines = [f"{request.agent or 'The workflow'} wants to use {request.call.name}. {request.reason}"]
        diffs = diffs_in(request.preview)
        for name, value in () if diffs else request.call.input.items():
            lines.append(_indented(f"{name}: {value if isinstance(value, str) else json.dumps(value)}"))
        lines += [_indented(f"{diff.heading}\n{diff.patch}") for diff in diffs]
        if isinstance(request.preview, Summary):
            lines.append(_indented(request.preview.text))
        always = f", a for {', '.join(request.rules)} in all of this run" if request.rules else ""
        answer = await self._read(request.agent, "\n".join([*lines, f"Allow it? y, n{always}: "])) or ""
        if answer.lower() == "a" and request.rules:
            return Always.SESSION
        if answer.lower() in ("y", "yes"):
            return True
        return False if answer.lower() in ("", "n", "no", "a") else answer

    async def ask(self, asked: QuestionAsked) -> str:
        lines = list(filter(None, (asked.about.rstrip(), asked.agent and f"{asked.agent} asks:")))
        if asked.options == ("Yes", "No") and not asked.agent:
            lines.append(f"{asked.question} y, n, or what to change: ")
        else:
            lines += [asked.question, *(f"  {at}. {one}" for at, one in enumerate(asked.options, 1)), "Answer: "]
        while (answer := await self._read(asked.agent or asked.question, "\n".join(lines))) == "":
            lines = lines[-1:]
        numbered = {str(at): one for at, one in enumerate(asked.options, 1)}
        return numbered.get(answer or "", answer)  # type: ignore[return-value]  # None, after Ctrl-D, is no answer

    def withdraw(self, place: str) -> None:
        """Take back the open question if it comes from the step at `place`, which has reached its time limit."""
        inner_approval = question_for(f"{place}/").removesuffix("?")
        is_from_inside = self._owner.startswith((f"{place} (", f"{place}/", inner_approval))
        if self._answer and (self._owner == question_for(place) or is_from_inside):
            self._give(None, "\n")

    async def _read(self, owner: str, question: str) -> str | None:
        self._give(None, "\n")
        loop = asyncio.get_running_loop()
        with suppress(termios.error):
            termios.tcflush(0, termios.TCIFLUSH)  # what was typed before the question is no answer to it
        answer: asyncio.Future[str | None] = loop.create_future()
        self._owner, self._answer = owner, answer
        self._board.hold(f"\n{question}")
        loop.add_reader(0, self._take_line)
        try:
            return await answer
        finally:
            if self._answer is answer:
                self._give(None, "\n")

    def _take_line(self) -> None:
        line = b""
        with suppress(OSError):
            line = os.read(0, 65_536)
        self._give(line.decode(errors="replace").strip() if line else None, "" if line else "\n")

    def _give(self, text: str | None, line_end: str) -> None:
        if answer := self._answer:
            self._answer = None
            asyncio.get_running_loop().remove_reader(0)
            self._board.hold(line_end)
            self._board.release()
            if not answer.done():
                answer.set_result(text)


def _indented(text: str) -> str:
    return "\n".join(f"    {line}" for line in text.rstrip("\n").split("\n"))
