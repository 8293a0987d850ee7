"""One compaction, from what fills the window to the event that makes room."""

from msgspec.structs import replace

from treadle.core.context import Context
from treadle.core.errors import ModelError, TreadleError
from treadle.core.events import Compacted, UserSaid
from treadle.core.messages import Message, Reply, Turn, attachments_in
from treadle.core.prompts import sections
from treadle.core.window import (
    BYTES_PER_TOKEN,
    after_compaction,
    as_note,
    key_of,
    tokens_in,
    tokens_in_briefing,
    tokens_in_message,
)
from treadle.features.compaction import Around, History, Strategy, carry_over
from treadle.features.compaction.choosing import cut_to_fit, first_recent, least_needed, texts_in
from treadle.features.compaction.ledger import Ledger
from treadle.features.compaction.quoting import defused
from treadle.features.compaction.summarizing import lines_of, summarize

_PROMPTS = sections(__file__)
_FULL = 0.75  # of the window; the rest is for the reply, and for what the estimate misses
_WORTH_IT = 0.15  # of the conversation; freeing less is not worth the loss of the cache
# Caps in tokens, for a large window.
_MOST_RECENT = 30_000
_MOST_TRANSCRIPT = 100_000
_MOST_SUMMARY = 4_000


async def compact(
    strategy: Strategy, threshold: float, ledger: Ledger, context: Context, around: Around, focus: str | None = None
) -> bool:
    """Compact the conversation, and return True, unless that would free too little.

    `focus` is None unless the user asked. `around` may refuse.
    """
    by_user = focus is not None
    if _drop_refused_attachments(context):
        return True
    plan = Plan(context, ledger, threshold, by_user=by_user)
    event = plan.event_for(strategy)
    if not plan.is_worth(event):
        return False
    async with around(focus or "", by_user, context) as focus:
        try:
            if strategy == "summary" and event.dropped:
                event = plan.event_for(strategy, await plan.summary(event.dropped, focus))
        except ModelError as error:
            if by_user:
                raise TreadleError(f"No summary could be made, so nothing was compacted. {error}") from None
            context.warn(f"No summary could be made, so old tool output is dropped instead. {error}")
            event = plan.event_for("selective")
        context.compact(event)
    return True


def _drop_refused_attachments(context: Context) -> bool:
    """Whether it did. A refusal that the tokens do not explain is about bytes, and attachments have the most."""
    window, files = context.window, attachments_in(context.conversation())
    if not (files and window.is_overrun and window.used < window.size):
        return False
    context.warn("The provider refused the request for its size, so the attachments are left out from now on.")
    after = max(window.used - sum(one.tokens - tokens_in(one.words) for one in files), 0)
    context.compact(Compacted("pictures", window.used, after, shortened={one.blob: "" for one in files}))
    return True


class Plan:
    """Works out a `Compacted` event. Sizes here are estimates, which `_scale` turns into the provider's tokens."""

    def __init__(self, context: Context, ledger: Ledger, threshold: float, *, by_user: bool) -> None:
        self._context, self._ledger, self._by_user = context, ledger, by_user
        self._window = context.window
        self._messages = context.conversation()
        self._words = list(ledger.words)
        self._previous = ledger.last_compaction
        self._standing = list(context.standing_notes.values())
        self._can_recall = History.name in {one.name for one in (*context.briefing.tools, *context.unlisted_tools())}
        self._pointer = " History(entry={}) has all of it." if self._can_recall else ""

        self._briefing = tokens_in_briefing(context.briefing)
        self._before = self._size(self._messages)
        self._scale = min(max(self._window.used / self._before, 0.5), 4)
        self._window_size = self._window.size / self._scale
        self._ceiling = self._window_size * max(_FULL, threshold)
        # What the messages could take before the next compaction is due. One made early aims lower.
        self._room = max(
            min(self._window_size * threshold, self._before) - self._briefing - tokens_in(*self._standing), 0
        )

    def event_for(self, strategy: Strategy, summary: str = "") -> Compacted:
        event = Compacted(strategy, self._window.used, 0, self._by_user)
        recent = first_recent(self._messages, min(self._room / 4, _MOST_RECENT))
        if strategy == "summary":
            event = self._dropping(event, recent, summary)
        else:
            if strategy == "selective":
                excess = sum(map(tokens_in_message, self._messages)) - tokens_in(*self._standing) - self._room / 2
                stubs = least_needed(self._messages[:recent], self._ledger, self._spared(), excess, self._pointer)
                event = replace(event, shortened=stubs)
            if strategy == "window" or self._size(self._after(event)) > self._before - self._room * 0.4:
                event = self._dropping(event, first_recent(self._after(event), self._room * 0.4))
        event = self._fitted(event)
        return replace(event, tokens_after=round(self._size(self._after(event)) * self._scale))

    def is_worth(self, event: Compacted) -> bool:
        freed = self._before - self._size(self._after(event))
        if self._by_user:
            return freed > 0 or event.dropped > 1
        return freed > 0 if self._window.is_overrun else freed >= self._before * _WORTH_IT

    async def summary(self, dropped: int, focus: str) -> str:
        known = [*self._standing, self._previous.note if self._previous else ""]
        lines = list(lines_of(self._messages[: dropped + 1], {key_of(as_note(text)) for text in known}))
        room = min(self._window_size / 3, _MOST_TRANSCRIPT)
        length = min(self._window_size / 12, _MOST_SUMMARY) * BYTES_PER_TOKEN
        earlier = self._previous.summary if self._previous else ""
        return await summarize(lines, earlier, focus, self._context, room=room, length=int(length))

    def _fitted(self, event: Compacted) -> Compacted:
        """The latest step may be too large by itself, as when it reads many files at once."""
        after = self._after(event)
        excess = self._size(after) - self._ceiling
        if excess <= 0:
            return event
        prompt = after[-1].said[-1:] if isinstance(after[-1], Turn) else ()
        spared = {key_of(text) for text in (*prompt, event.request, *map(as_note, (*self._standing, event.note)))}
        cut = cut_to_fit(after, self._ledger, spared, excess + self._room / 4, self._pointer)
        event = replace(event, shortened=event.shortened | cut)
        last = len(self._messages) - 1
        if self._size(self._after(event)) > self._ceiling and event.dropped < last:  # the calls are too large too
            return self._fitted(self._dropping(event, last, event.summary))
        return event

    def _dropping(self, event: Compacted, dropped: int, summary: str = "") -> Compacted:
        """The event with the first `dropped` messages gone, and a note in their place."""
        if not dropped:
            return event
        gone, kept = self._messages[:dropped], self._messages[dropped:]
        steps = [self._ledger.by_key.get(call.id) for one in gone if isinstance(one, Reply) for call in one.calls]
        in_view = {key_of(text) for message in kept if isinstance(message, Turn) for text in message.said}
        in_view |= {call.id for message in kept if isinstance(message, Reply) for call in message.calls}
        words = [one for one in self._words if one.entry.key not in in_view]

        # The latest request stays the user's own words, after the note.
        room = int(self._window_size / 10 * BYTES_PER_TOKEN / self._bytes_per_character())
        request = ""
        latest = next((one for one in reversed(self._words) if isinstance(one.entry.event, UserSaid)), None)
        if latest and latest in words:
            words.remove(latest)
            request = carry_over.shortened_request(latest.text, room * 2, self._pointer.format(latest.entry.number))
            shown = {one.blob: one for one in attachments_in(gone) if not one.call_id}  # with any description
            event = replace(event, pictures=tuple(shown[one.blob] for one in latest.pictures if one.blob in shown))

        summary = summary or (self._previous.summary if self._previous else "")
        parts = [
            f"{_PROMPTS['Opening']} {_PROMPTS['Recall']}" if self._can_recall else _PROMPTS["Opening"],
            carry_over.requests(words, room, self._pointer),
            _PROMPTS["Account"].format(account=defused(summary)) if summary else "",
            carry_over.files(self._ledger.is_changed, self._context.host.root, room // 200),
            carry_over.last_steps(list(filter(None, steps)), dict(texts_in(self._messages[-1:]))),
            carry_over.todos(self._ledger.todos),
        ]
        return replace(event, dropped=dropped, note="\n\n".join(filter(None, parts)), request=request, summary=summary)

    def _bytes_per_character(self) -> float:
        """In the user's own words, which may be Chinese."""
        sample = "".join(one.text[:1_000] for one in self._words)
        return len(sample.encode()) / len(sample) if sample else 1

    def _spared(self) -> set[str]:
        return {*(key_of(as_note(text)) for text in self._standing), *(one.entry.key for one in self._words)}

    def _after(self, event: Compacted) -> list[Message]:
        return after_compaction(self._messages, event, self._standing)

    def _size(self, messages: list[Message]) -> int:
        return self._briefing + sum(map(tokens_in_message, messages)) or 1
