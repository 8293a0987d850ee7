"""Has the model write an account of the messages that are about to go."""

from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from treadle.core.context import Context
from treadle.core.errors import ContextFullError, ModelError
from treadle.core.messages import Message, Reply
from treadle.core.prompts import sections
from treadle.core.text import fair_share
from treadle.core.window import BYTES_PER_TOKEN, call_as_text, key_of
from treadle.features.compaction.quoting import clipped

_PROMPTS = sections(__file__)
_TRIES = 3
_LONGEST_OUTPUT = 4_000  # characters; the start and the end of one say what came of a step
_SHORTEST = 120


class Line(NamedTuple):
    label: str
    text: str
    weight: int = 1  # how many shares of the room it may take


async def summarize(
    lines: Sequence[Line], earlier: str, focus: str, context: Context, *, room: float, length: int
) -> str:
    """The transcript gets `room` tokens, and the account `length` characters. Raises ModelError."""
    parts = [_PROMPTS["Earlier"].format(account=earlier)] if earlier else []
    order = _PROMPTS["Order"].format(words=length // 10)
    order += f"\n{_PROMPTS['Focus'].format(focus=focus)}" if focus else ""
    for _ in range(_TRIES):
        prompt = "\n\n".join([*parts, f"<transcript>\n{_transcript(lines, room)}\n</transcript>", order])
        with suppress(ContextFullError):
            summary = (await context.consult("Compacting the conversation", _PROMPTS["Role"], prompt)).strip()
            if not summary or summary.startswith("<transcript>"):
                raise ModelError("The model's reply was empty, or a copy of the transcript.")
            return clipped(summary, length)
        room /= 3
    raise ModelError("Even a shortened transcript was too long for the model.")


def lines_of(messages: Sequence[Message], left_out: Container[str]) -> Iterator[Line]:
    for message in messages:
        if isinstance(message, Reply):
            if message.text.strip():
                yield Line("Agent", message.text, 4)
            yield from (Line("Call", clipped(call_as_text(call), _LONGEST_OUTPUT)) for call in message.calls)
            continue
        for result in message.results:
            text = clipped(result.text, _LONGEST_OUTPUT)
            yield Line("Error", text, 2) if result.is_error else Line("Result", text)
        yield from (Line("File", clipped(one.words, _LONGEST_OUTPUT)) for one in message.attachments if one.words)
        yield from (Line("Note", clipped(n, _LONGEST_OUTPUT)) for n in message.notes if key_of(n) not in left_out)
        yield from (Line("User", text, 8) for text in message.said)


def _transcript(lines: Sequence[Line], room: float) -> str:
    """The longest texts shrink first. If that is not enough, the oldest go."""
    texts = "".join(line.text[:1_000] for line in lines)
    characters = room * BYTES_PER_TOKEN * len(texts) / max(len(texts.encode()), 1)
    shares = [len(line.text) // line.weight for line in lines for _ in range(line.weight)]
    cap = max(fair_share(shares, characters - 50 * len(lines)), _SHORTEST)
    kept: list[str] = []
    for line in reversed(lines):
        text = f"{line.label}: {clipped(line.text, cap * line.weight)}".replace("</transcript", "&lt;/transcript")
        characters -= len(text)
        if characters < 0:
            kept.append("[Earlier steps are left out.]")
            break
        kept.append(text)
    return "\n".join(reversed(kept))
