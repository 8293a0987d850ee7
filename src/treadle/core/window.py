"""What fills a model's context window, and what a compaction leaves of it."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from treadle.core.events import Briefed, Compacted
from treadle.core.messages import Attachment, Message, Opaque, Reply, Text, Thinking, ToolCall, Turn

BYTES_PER_TOKEN = 3.5  # near enough for code, English and Chinese, until the provider has counted
REMOVED = "[Removed to make room."  # how a text starts that stands in for an output
_FRAMING_TOKENS = 15  # around each call and result


class Window(NamedTuple):
    size: int
    used: int  # the provider's latest count, with an estimate of what has come since
    is_overrun: bool  # the provider has just refused a request for its length


def tokens_in(*texts: str) -> int:
    size = sum(len(text) if text.isascii() else len(text.encode(errors="replace")) for text in texts)
    return round(size / BYTES_PER_TOKEN)


def tokens_in_briefing(briefing: Briefed) -> int:
    return tokens_in(briefing.system, msgspec.json.encode(briefing.tools).decode())


def tokens_in_message(message: Message) -> int:
    if isinstance(message, Reply):
        texts = [block.text for block in message.blocks if isinstance(block, Text | Thinking)]
        if message.server_tools:
            texts += (str(block.data) for block in message.blocks if isinstance(block, Opaque))
        return tokens_in(*texts, *map(call_as_text, message.calls)) + _FRAMING_TOKENS * len(message.calls)
    extras = _FRAMING_TOKENS * len(message.results) + sum(one.tokens for one in message.attachments)
    return tokens_in(*message.texts, *(result.text for result in message.results)) + extras


def call_as_text(call: ToolCall) -> str:
    return f"{call.name} {msgspec.json.encode(call.input).decode()}"


def as_note(text: str) -> str:
    return f"<treadle-note>\n{text}\n</treadle-note>"


def key_of(text: str) -> str:
    """Names a note or the user's words in `Compacted.shortened`, as its call's id names a result."""
    return f"text:{len(text)}:{zlib.crc32(text.encode()):x}"


def after_compaction(messages: Sequence[Message], event: Compacted, standing: Iterable[str]) -> list[Message]:
    """`messages` end with the turn that is yet to be sent, which always stays. So do the `standing` notes."""
    dropped = min(event.dropped, len(messages) - 1)
    kept = [_shortened(one, event.shortened) if isinstance(one, Turn) else one for one in messages[dropped:]]
    if not dropped:
        return kept
    present = {note for one in kept if isinstance(one, Turn) for note in one.notes}
    notes = tuple(note for note in map(as_note, (*standing, event.note)) if note not in present)
    said = (event.request,) if event.request else ()
    if isinstance(first := kept[0], Reply):
        return [Turn((), notes, said, event.pictures), *kept]
    attached = event.pictures + first.attached_to(None)  # its calls are gone
    return [Turn((), notes + first.notes, said + first.said, attached), *kept[1:]]


def withdrawn(attachment: Attachment) -> Attachment:
    return replace(attachment, blob="", size=0, tokens=tokens_in(attachment.words) + _FRAMING_TOKENS)


def _shortened(turn: Turn, texts: Mapping[str, str]) -> Turn:
    results = tuple(replace(result, text=texts.get(result.call_id, result.text)) for result in turn.results)
    notes, said = (tuple(texts.get(key_of(text), text) for text in part) for part in (turn.notes, turn.said))
    kept = (one for one in turn.attachments if not texts.get(one.call_id, "").startswith(REMOVED))
    return Turn(results, notes, said, tuple(withdrawn(one) if one.blob in texts else one for one in kept))
