"""Gets the next reply of the conversation out of the model at work."""

import asyncio
import os
import time

from msgspec.structs import replace

from treadle.core.errors import RefusedPartError
from treadle.core.events import Billed, LiveEvent, Replied, RequestSent, Stripped, TextDelta
from treadle.core.messages import Message, Reply, Request, Text, ToolCall, is_users
from treadle.engine.context import SessionContext
from treadle.engine.retrying import persistently
from treadle.engine.switching import has_stand_in


async def ask_model(context: SessionContext) -> Reply:
    """If the provider refuses a part of the request, such as its pictures, ask again without that part."""
    if context.history.has_had_attachments:
        from treadle.engine.attaching import settle_attachments

        await settle_attachments(context)
    model = context.model_name
    stripped: set[Stripped] = set()
    options = None if context.lineup.at_work is context.lineup.main else context.outfit.request
    context.record(RequestSent(model, context.briefing.style, options))
    while True:
        try:
            return await persistently(lambda: _ask_once(context), model, context, has_stand_in=has_stand_in(context))
        except RefusedPartError as refusal:
            if (event := Stripped(refusal.part, model, refusal.name)) in stripped:
                raise
            stripped.add(context.record(event))


def request_with(messages: list[Message], context: SessionContext) -> Request:
    briefing, history, shape = context.briefing, context.history, context.parts.shape
    schema = shape.schema if shape and context.model_name not in history.refusing_formats else None
    return Request(
        briefing.system,
        briefing.tools,
        tuple(messages),
        history.carried,
        output_schema=schema,
        session_id=context.session_id,
    )


async def _ask_once(context: SessionContext) -> Reply:
    model = context.outfit.model
    began = time.monotonic()
    written: list[str] = []

    def publish(event: LiveEvent) -> None:
        if isinstance(event, Billed):
            context.count(event.usage, model=model.name, purpose="unfinished reply")
            return
        if isinstance(event, TextDelta):
            written.append(event.text)
        context.parts.journal.publish(event)

    def record(reply: Reply) -> Reply:
        return context.record(Replied(reply, round((time.monotonic() - began) * 1000))).reply

    try:
        reply = await model.reply(request_with(context.history.messages, context), publish)
    except asyncio.CancelledError:
        if written:  # keep what the user has already seen
            record(Reply(model.name, (Text("".join(written)),), "interrupted"))
        raise
    return record(_with_unique_ids(reply, context.history.call_ids))


def _with_unique_ids(reply: Reply, taken: set[str]) -> Reply:
    """Some servers give no call ids, or the same ones in every reply."""
    blocks, seen = [], set()
    for block in reply.blocks:
        if isinstance(block, ToolCall):
            if not block.id or is_users(block.id) or block.id in taken or block.id in seen:
                block = replace(block, id=f"call_{os.urandom(8).hex()}")
            seen.add(block.id)
        blocks.append(block)
    return replace(reply, blocks=tuple(blocks))
