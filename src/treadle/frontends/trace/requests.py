"""A request as headed pieces of text, for people to read."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from treadle.app.tracing.sent import Sent
from treadle.core.messages import Message, Opaque, Reply, Request, Text, Thinking, ToolCall
from treadle.core.text import count


class Piece(NamedTuple):
    heading: str
    text: str


def request_in_words(sent: Sent, *, only_new: bool) -> Iterator[str]:
    request = sent.request
    options = f" with {json.dumps(sent.options, ensure_ascii=False)}" if sent.options else ""
    known = f", of which the step before had {sent.kept:,}" if sent.kept else ""
    yield f"Sent to {sent.model}{options}: {count(len(request.messages), 'message')}{known}"
    skipped = sent.kept if only_new else 0
    pieces = [] if skipped else list(head_pieces(request))
    for number, message in enumerate(request.messages[skipped:], skipped + 1):
        pieces += (Piece(f"{number}. {heading}", text) for heading, text in message_pieces(message))
    for heading, text in pieces:
        yield f"\n=== {heading} ===\n{text}"


def head_pieces(request: Request) -> Iterator[Piece]:
    yield Piece("system prompt", request.system)
    for tool in request.tools:
        yield Piece(f"tool {tool.name}", f"{tool.description}\n{json.dumps(tool.schema, ensure_ascii=False)}")
    if request.output_schema:
        yield Piece("schema of the answer", json.dumps(request.output_schema, ensure_ascii=False))


def message_pieces(message: Message) -> Iterator[Piece]:
    if isinstance(message, Reply):
        yield from _reply_pieces(message)
        return
    for result in message.results:
        yield Piece(f"{'error from' if result.is_error else 'result of'} {result.call_id}", result.text)
    yield from (Piece("note", note) for note in message.notes)
    yield from (Piece("user", words) for words in message.said)
    for one in message.attachments:
        place = f"{one.size:,} bytes, in sessions/{one.blob}" if one.blob else "withdrawn"
        yield Piece(f"{one.media_type} {one.name}".strip(), f"[{place}]\n{one.words}".strip())


def arguments_of(call: ToolCall) -> str:
    return json.dumps(call.input, ensure_ascii=False, indent=2)


def _reply_pieces(reply: Reply) -> Iterator[Piece]:
    only_for = f"sent only to {reply.model}" if reply.model else "no longer sent"
    for block in reply.blocks:
        match block:
            case Text(text):
                yield Piece("assistant", text)
            case Thinking(text):
                yield Piece(f"reasoning, {only_for}", text)
            case Opaque(data):
                yield Piece(f"provider's block, {only_for}", json.dumps(data, ensure_ascii=False))
            case ToolCall(call_id, name):
                yield Piece(f"assistant calls {name} as {call_id}", arguments_of(block))
