"""What was not allowed during a call, each with the way to allow it."""

import shlex
from collections.abc import Sequence
from typing import Annotated

from msgspec import Struct

from treadle.core.events import ApprovalRequested, Event, HostDecided, QuestionAsked, Relayed, ToolDecided
from treadle.core.text import one_line
from treadle.core.tool import about

MOST_LISTED = 100

_ADVICE = {
    "rule": "Only a change to that rule allows it. `treadle permissions` lists the rules.",
    "role": "Only the server's operator can allow it, in the setting roles.",
    "user": "Only the user can allow it, and they have said no.",
    "hook": "Only a change to that hook allows it.",
}
_BY_FLAGS = "The user can start the server with --allowedTools or another --permission-mode."
_BY_APPROVAL = "The user can approve it in a client that supports elicitation"


class Denial(Struct, frozen=True):
    tool: Annotated[str, about('Or "network" for a connection, or "question" for one that got no answer')]
    subject: str
    reason: str
    how_to_allow: str

    def __str__(self) -> str:
        return f"Denied {self.tool} {self.subject}. {self.reason} {self.how_to_allow}"


class Denials:
    def __init__(self) -> None:
        self.listed: list[Denial] = []
        self._asked: dict[tuple[str, str], ApprovalRequested] = {}  # by agent and request

    def take(self, event: Event, agent_id: str = "") -> None:
        match event:
            case Relayed():
                self.take(event.event, event.agent_id)
            case ApprovalRequested(request_id):
                self._asked[agent_id, request_id] = event
            case ToolDecided(call, allowed, decided_by, reason):
                request = self._asked.pop((agent_id, call.id), None)
                if not allowed and decided_by != "validation":
                    advice = _ADVICE.get(decided_by, _BY_FLAGS)
                    if request and decided_by != "user":
                        advice = _after_asking(request.rules)
                    self._add(Denial(call.name, event.subject, reason, advice))
            case HostDecided(_, host, port, False, decided_by, reason):
                advice = _ADVICE.get(decided_by) or _after_asking([f"WebFetch(domain:{host})"])
                self._add(Denial("network", f"{host}:{port}", reason, advice))

    def add_unanswered(self, asked: QuestionAsked) -> None:
        advice = f"{_BY_APPROVAL}." if asked.own else "Go on in this session, with the answer as the prompt."
        options = f" ({'; '.join(asked.options)})" if asked.options and not asked.own else ""
        self._add(Denial("question", one_line(asked.question + options, 1_000), "Nobody answered.", advice))

    def _add(self, denial: Denial) -> None:
        if len(self.listed) < MOST_LISTED and denial not in self.listed:
            self.listed.append(denial)


def _after_asking(rules: Sequence[str]) -> str:
    flag = f", or start the server with --allowedTools {shlex.join(rules)}" if rules else ""
    return f"{_BY_APPROVAL}{flag}."
