"""Gets one whole reply out of a model, through retries and fallbacks."""

import asyncio
import os
import random
import time
from collections.abc import Awaitable, Callable

import msgspec
from msgspec.structs import replace

from treadle.core.errors import ModelError, TransientError
from treadle.core.events import Consulted, LiveEvent, Progress, Replied, RequestSent, Retrying, TextDelta
from treadle.core.messages import Reply, Request, Text, ToolCall, Turn, is_users
from treadle.core.protocols import Model
from treadle.engine.context import SessionContext

_RETRIES = 5
_RETRIES_WHEN_BUSY = 10  # overloads and rate limits pass, but can take minutes
_TRIES_BEFORE_FALLBACK = 3
_LONGEST_WAIT = 600.0


async def ask_model(context: SessionContext) -> Reply:
    context.record(RequestSent(context.model_name))
    briefing, history = context.briefing, context.history
    request = Request(briefing.system, briefing.tools, tuple(history.messages), history.carried)
    return await _persistently(lambda model: _ask_once(model, request, context), context)


async def consult_model(label: str, system: str, prompt: str, context: SessionContext) -> str:
    journal = context.parts.journal
    request = Request(journal.clean(system), (), (Turn((), (), (journal.clean(prompt),)),), is_aside=True)
    path, blob = context.new_blob()
    with blob:
        blob.write(msgspec.json.encode(request))
    context.record(Consulted(context.model_name, path.name))
    journal.publish(Progress(label))

    def publish(event: LiveEvent) -> None:
        if isinstance(event, Progress):  # the reply is no part of the conversation
            journal.publish(event)

    reply = await _persistently(lambda model: model.reply(request, publish), context)
    context.count(reply.usage, model=reply.model, purpose=label)
    if reply.stop == "length":
        raise ModelError("The reply was cut off.")
    return reply.text


async def _persistently(ask: Callable[[Model], Awaitable[Reply]], context: SessionContext) -> Reply:
    """A model that keeps failing gives way to the next, if there is one."""
    models, attempt = context.models, 0
    while True:
        attempt += 1
        try:
            return await ask(models[0])
        except TransientError as error:
            wait = _wait(error, attempt, context.parts.max_retries)
            if models[1:] and (wait is None or attempt >= _TRIES_BEFORE_FALLBACK):
                models.pop(0)
                context.record(Retrying(f"{error} Switching to {models[0].name}.", attempt, 0, models[0].name))
                attempt = 0
            elif wait is None:
                asked = f" It asks for a wait of {error.retry_after:,.0f} s." if error.retry_after else ""
                raise ModelError(f"{error}{asked} Gave up after try {attempt}.") from error
            else:
                context.record(Retrying(str(error), attempt, round(wait, 2), models[0].name))
                await asyncio.sleep(wait)


def _wait(error: TransientError, attempt: int, retries: int | None) -> float | None:
    """Seconds until the next try, or None to give up."""
    if retries is None:
        retries = _RETRIES_WHEN_BUSY if error.busy else _RETRIES
    if attempt > retries:
        return None
    if error.retry_after is None:
        return min(0.25 * 2.0 ** min(attempt, 10), 30) * random.uniform(0.75, 1)
    return error.retry_after if error.retry_after <= _LONGEST_WAIT else None


async def _ask_once(model: Model, request: Request, context: SessionContext) -> Reply:
    began, written = time.monotonic(), []

    def publish(event: LiveEvent) -> None:
        if isinstance(event, TextDelta):
            written.append(event.text)
        context.parts.journal.publish(event)

    def record(reply: Reply) -> Reply:
        return context.record(Replied(reply, round((time.monotonic() - began) * 1000))).reply

    try:
        reply = await model.reply(request, publish)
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
