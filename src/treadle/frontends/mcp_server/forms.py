"""An approval or a question as a form for the client to show, and the answer in what comes back."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

import mcp_types as types

from treadle.app.language import tr
from treadle.core.display import Diff, Diffs, Table
from treadle.core.effects import ReadPath, Unknown, WritePath
from treadle.core.events import Always, ApprovalRequested, QuestionAsked
from treadle.core.messages import Json
from treadle.core.text import fenced, harmless, one_line
from treadle.engine.context import Answer, Prompt
from treadle.frontends.approvals import command_of, host_of, risk_and_reason


class Form(ABC):
    params: types.ElicitRequestFormParams

    @abstractmethod
    def answer_in(self, response: types.ElicitResult) -> Answer | None:
        """None if there is none, as when the form was dismissed."""


def form_for(prompt: Prompt, *, may_remember: bool) -> Form:
    return _Approval(prompt, may_remember) if isinstance(prompt, ApprovalRequested) else _Question(prompt)


class _Approval(Form):
    """The decision has no default, since some clients accept a form that needs no input without showing it."""

    def __init__(self, request: ApprovalRequested, may_remember: bool) -> None:
        labels = {"allow": tr("Yes")}
        if may_remember and request.rules:
            rules = ", ".join(request.rules)
            labels["allow_for_session"] = f"{tr('Yes, and keep that rule for this session only')} ({rules})"
        labels["deny"] = tr("No")
        self._offered = labels.keys()
        fields = {
            "decision": _choice(tr("Allow it?"), labels),
            "instead": {"type": "string", "title": tr("No, and say what to do instead")},
        }
        self.params = _params("\n\n".join(_paragraphs(request)), fields, ["decision"])

    def answer_in(self, response: types.ElicitResult) -> Answer | None:
        if response.action != "accept":
            return False if response.action == "decline" else None
        decision, instead = _text(response, "decision"), _text(response, "instead")
        if decision not in self._offered:
            return instead or None
        if decision == "deny":
            return instead or False
        return True if decision == "allow" else Always.SESSION


class _Question(Form):
    """Several choices are a box each, since clients before 2025-11-25 know no lists."""

    def __init__(self, asked: QuestionAsked) -> None:
        self._asked, worded = asked, tr if asked.own else str
        fields: Json = {}
        if asked.multiple:
            fields |= {name: {"type": "boolean", "title": harmless(worded(one))} for name, one in self._boxes.items()}
        elif asked.options:
            fields["choice"] = _choice(tr("Your answer"), {one: worded(one) for one in asked.options})
        if not (asked.own and asked.options):
            title = tr("Something else" if asked.options else "Your answer")
            fields["answer"] = {"type": "string", "title": title} | ({"default": asked.draft} if asked.draft else {})
        question = f"{asked.agent or 'Treadle'}: {worded(asked.question)}"
        self.params = _params(f"{question}\n\n{asked.about}".strip(), fields, list(fields) if len(fields) == 1 else [])

    def answer_in(self, response: types.ElicitResult) -> Answer | None:
        if response.action != "accept":
            return None
        ticked = [option for name, option in self._boxes.items() if (response.content or {}).get(name) is True]
        return "; ".join(filter(None, (*ticked, _text(response, "choice"), _text(response, "answer")))) or None

    @property
    def _boxes(self) -> dict[str, str]:
        return {f"option_{number}": option for number, option in enumerate(self._asked.options, 1)}


def _paragraphs(request: ApprovalRequested) -> Iterator[str]:
    """Treadle's words come first and the model's are fenced, so that they cannot pass for Treadle's."""
    name, preview = request.call.name, request.preview
    command = command_of(request)
    title = f"{name} {one_line(command.folder, 500) if command else ''}".strip()
    if host := host_of(request):
        title = tr(f"Let {name} connect to {host}?")
    yield f"{request.agent or 'Treadle'}: {title}"
    yield " ".join(tr(risk_and_reason(request)).split())
    if isinstance(preview, Diff | Diffs):
        yield fenced(f"{preview.heading}\n{preview.patch}" if isinstance(preview, Diff) else preview.patch, "diff")
    elif command:
        yield fenced(command.command, "bash")
    if not (command or isinstance(preview, Diff | Diffs)) or any(isinstance(one, Unknown) for one in request.effects):
        yield fenced("\n".join(f"{key}: {_shown(value)}" for key, value in request.call.input.items()))
    if isinstance(preview, Table):
        rows = (" | ".join(row) for row in (preview.heading, *preview.rows) if row)
        yield fenced("\n".join([*rows, preview.remark]).strip())
    links = (effect for effect in request.effects if isinstance(effect, ReadPath | WritePath) and effect.alias)
    yield from (fenced(f"{link.alias} → {link.path}") for link in links)


def _shown(value: Any) -> str:
    return value.replace("\n", "\n  ") if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _choice(title: str, labels: Mapping[str, str]) -> Json:
    """With `enumNames`, which every version of the protocol knows."""
    return {"type": "string", "title": title, "enum": list(labels), "enumNames": list(map(harmless, labels.values()))}


def _params(message: str, fields: Json, required: list[str]) -> types.ElicitRequestFormParams:
    schema = {"type": "object", "properties": fields, "required": required}
    return types.ElicitRequestFormParams(message=harmless(message), requested_schema=schema)


def _text(response: types.ElicitResult, field: str) -> str:
    value = (response.content or {}).get(field)
    return value.strip() if isinstance(value, str) else ""
