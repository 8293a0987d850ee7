"""What a hook's exit code and output mean."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field

from treadle.core.extension import Ruling
from treadle.core.messages import Json

MOST_CHARACTERS = 10_000

_BLOCKS = 2
_PRINTS_CONTEXT = ("SessionStart", "UserPromptSubmit", "PreCompact")
_STRONGEST_FIRST = ("deny", "defer", "ask", "allow")


class Printed(NamedTuple):
    """Every type of hook is made to answer as a command does."""

    code: int
    stdout: str = ""
    stderr: str = ""


class Answer(Struct):
    block: str = ""  # the reason
    halt: str = ""  # the reason for ending the run
    failure: str = ""
    message: str = ""  # for the user
    context: str = ""  # for the model
    permission: str = ""
    permission_reason: str = ""
    input: Json | None = None
    output: Any = None


class _Permission(Struct, rename="camel"):
    behavior: str = ""
    message: str | None = None
    interrupt: bool = False
    updated_input: Json | None = None


class _Specific(Struct, rename="camel"):
    additional_context: str | None = None
    permission_decision: str | None = None
    permission_decision_reason: str | None = None
    updated_input: Json | None = None
    updated_tool_output: Any = None
    updated_mcp_output: Any = field(default=None, name="updatedMCPToolOutput")
    decision: _Permission | None = None


class _Output(Struct, rename="camel"):
    goes_on: bool = field(default=True, name="continue")
    stop_reason: str | None = None
    system_message: str | None = None
    decision: str | None = None
    reason: str | None = None
    permission_decision: str | None = None  # where it does not belong
    hook_specific_output: _Specific | None = None


def read_answer(printed: Printed, event: str) -> Answer:
    answer, stdout = Answer(), printed.stdout.strip()
    try:
        output = _json_in(stdout)
    except ValueError as error:
        output, answer.failure = None, f"Its JSON is wrong: {error}."
    if output:
        answer = _answer_in(output, event)
    elif printed.code == 0 and event in _PRINTS_CONTEXT:
        answer = Answer(context=_capped(stdout))
    if printed.code == _BLOCKS:  # which no JSON can undo
        answer.block = answer.block or _capped(printed.stderr.strip()) or "It gave no reason."
        answer.failure = ""
    elif printed.code and not output:
        answer.failure = f"Its exit code is {printed.code}. {printed.stderr.strip()[-500:]}".strip()
    return answer


def combined(answers: Sequence[Answer]) -> Answer:
    def joined(name: str, among: Sequence[Answer] = answers) -> str:
        return "\n".join(dict.fromkeys(filter(None, (getattr(one, name) for one in among))))

    permission = next((word for word in _STRONGEST_FIRST if any(one.permission == word for one in answers)), "")
    return Answer(
        block=joined("block"),
        halt=joined("halt"),
        context=joined("context"),
        permission=permission,
        permission_reason=joined("permission_reason", [one for one in answers if one.permission == permission]),
        input=next((one.input for one in reversed(answers) if one.input is not None), None),
        output=next((one.output for one in reversed(answers) if one.output is not None), None),
    )


def ruling_in(answer: Answer, event: str) -> Ruling | None:
    """Treadle cannot put a call off, so one that is deferred is asked about."""
    if answer.block:
        return Ruling("deny", f"A {event} hook blocked it: {answer.block}")
    if answer.permission == "allow":
        return Ruling("allow", f"A {event} hook allows it. {answer.permission_reason}".strip())
    if answer.permission:
        return Ruling("ask", f"A {event} hook asks first. {answer.permission_reason}".rstrip(" .。") + ".")
    return None


def _json_in(stdout: str) -> _Output | None:
    """A shell's profile may print before the hook does, and a stray line may follow."""
    start = 0 if stdout.startswith("{") else stdout.find("\n{") + 1
    if not stdout[start:].startswith("{"):
        return None
    try:
        value, _ = json.JSONDecoder(strict=False).raw_decode(stdout, start)
    except (ValueError, RecursionError) as error:
        if start or not stdout.endswith("}"):
            return None
        raise ValueError(str(error)) from None
    is_meant = not value or any(key in value for key in _Output.__struct_encode_fields__) or "suppressOutput" in value
    return msgspec.convert(value, _Output) if is_meant else None


def _answer_in(output: _Output, event: str) -> Answer:
    specific = output.hook_specific_output or _Specific()
    asked = specific.decision or _Permission()
    old_word = output.decision or output.permission_decision or ""
    old_word = {"approve": "allow", "block": "deny", "allow": ""}.get(old_word, old_word)  # a slip grants nothing
    word = specific.permission_decision or asked.behavior or old_word
    reason = _capped(specific.permission_decision_reason or asked.message or output.reason or "")
    halts = not output.goes_on or asked.interrupt
    return Answer(
        block=(reason or "It gave no reason.") if word == "deny" else "",
        halt=_capped(output.stop_reason or asked.message or "It gave no reason.") if halts else "",
        failure="" if word in ("", *_STRONGEST_FIRST) else f"{word!r} is no decision of a {event} hook.",
        message=_capped(output.system_message or ""),
        context=_capped(specific.additional_context or ""),
        permission=word if word in _STRONGEST_FIRST else "",
        permission_reason=reason,
        input=asked.updated_input if specific.updated_input is None else specific.updated_input,
        output=specific.updated_mcp_output if specific.updated_tool_output is None else specific.updated_tool_output,
    )


def _capped(text: str) -> str:
    if len(text) <= MOST_CHARACTERS:
        return text
    half = MOST_CHARACTERS // 2
    return f"{text[:half]}\n[Cut: the hook printed {len(text):,} characters.]\n{text[-half:]}"
