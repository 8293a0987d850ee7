"""Chooses what stays of a conversation. All sizes are in estimated tokens."""

from collections.abc import Container, Iterator, Sequence
from enum import IntEnum

from treadle.core.effects import ReadPath, WritePath
from treadle.core.events import Noted, ToolFinished
from treadle.core.messages import Message, Reply, Turn
from treadle.core.text import fair_share
from treadle.core.window import REMOVED, call_as_text, key_of, tokens_in, tokens_in_message
from treadle.features.compaction.ledger import Entry, Ledger
from treadle.features.compaction.quoting import clipped

_NOT_WORTH_A_POINTER = 80
_LEAST_SHOWN = 300  # characters


class Rank(IntEnum):
    """How much an output matters. The lowest go first."""

    OUTDATED = 0  # the call was made again, or its file has been changed
    READ = 1  # it can be had again at no risk
    OTHER = 2
    FAILURE = 3  # which may not be mended yet


def first_recent(messages: Sequence[Message], room: float) -> int:
    """Where the newest messages that fit in `room` start. The latest step is among them, whatever its size."""
    start = len(messages) - (2 if _has_results(messages[-1]) else 1)
    for position in reversed(range(len(messages))):
        room -= tokens_in_message(messages[position])
        if room < 0:
            break
        if not _has_results(messages[position]):  # which could not be kept without their calls
            start = min(start, position)
    return start


def least_needed(
    messages: Sequence[Message], ledger: Ledger, spared: Container[str], excess: float, pointer: str
) -> dict[str, str]:
    """Pointers in place of the outputs in `messages` that matter least, until `excess` is freed."""
    sizes = {key: tokens_in(text) for key, text in texts_in(messages) if key not in spared and key in ledger.by_key}
    for attachment in (one for turn in messages if isinstance(turn, Turn) for one in turn.attachments):
        if attachment.call_id in sizes:
            sizes[attachment.call_id] += attachment.tokens
    entries = ledger.entries[min((ledger.by_key[key].number for key in sizes), default=1) - 1 :]
    stubs: dict[str, str] = {}
    for entry in _least_important_first(entries):
        if excess > 0 and sizes.get(entry.key, 0) > _NOT_WORTH_A_POINTER:
            ending = ""
            if isinstance(entry.event, ToolFinished) and entry.event.is_error and not entry.is_foreign:
                ending = f"\nIt ended: {entry.event.text[-160:]}"
            stubs[entry.key] = f"{REMOVED}{pointer.format(entry.number)}]{ending}"
            excess -= sizes.pop(entry.key) - tokens_in(stubs[entry.key])
    return stubs


def cut_to_fit(
    messages: Sequence[Message], ledger: Ledger, spared: Container[str], excess: float, pointer: str
) -> dict[str, str]:
    """The longest texts in `messages`, cut to one length so that `excess` is freed."""
    texts = {key: text for key, text in texts_in(messages) if key not in spared}
    sizes = {key: tokens_in(text) for key, text in texts.items()}
    cap = fair_share(sizes.values(), sum(sizes.values()) - excess) - _NOT_WORTH_A_POINTER // 2
    cut = {}
    for key, text in texts.items():
        length = max(len(text) * cap // max(sizes[key], 1), _LEAST_SHOWN)
        cut[key] = clipped(text, length, pointer.format(ledger.by_key[key].number) if key in ledger.by_key else "")
    return {key: text for key, text in cut.items() if text != texts[key]}


def texts_in(messages: Sequence[Message]) -> Iterator[tuple[str, str]]:
    """Each text that can be shortened, after its key in `Compacted.shortened`."""
    for turn in messages:
        if isinstance(turn, Turn):
            yield from ((result.call_id, result.text) for result in turn.results)
            yield from ((key_of(text), text) for text in turn.texts)


def _has_results(message: Message) -> bool:
    return not isinstance(message, Reply) and bool(message.results)


def _least_important_first(entries: Sequence[Entry]) -> list[Entry]:
    """Outputs only. Within a rank, the oldest go first."""
    ranks: dict[int, Rank] = {}
    later_calls: set[str] = set()
    later_writes: set[str] = set()
    for entry in reversed(entries):
        if isinstance(entry.event, Noted):
            ranks[entry.number] = Rank.READ
        elif isinstance(entry.event, ToolFinished) and entry.call:
            effects = entry.decided.effects if entry.decided else ()
            reads = {effect.path for effect in effects if isinstance(effect, ReadPath)}
            if call_as_text(entry.call) in later_calls or reads & later_writes:
                ranks[entry.number] = Rank.OUTDATED
            elif entry.event.is_error:
                ranks[entry.number] = Rank.FAILURE
            else:
                ranks[entry.number] = Rank.READ if reads else Rank.OTHER
            later_calls.add(call_as_text(entry.call))
            if not entry.event.is_error:
                later_writes.update(effect.path for effect in effects if isinstance(effect, WritePath))
    return sorted((one for one in entries if one.number in ranks), key=lambda one: (ranks[one.number], one.number))
