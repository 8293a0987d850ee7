"""What fills the window, for /context."""

from collections import Counter

from treadle.core.context import Context
from treadle.core.display import Share, Shares
from treadle.core.messages import Reply, Turn
from treadle.core.window import as_note, tokens_in, tokens_in_briefing, tokens_in_message

_MOST_DETAILS = 8


def shares_of_window(context: Context, threshold: float) -> Shares:
    """The provider counts only the whole, so the parts are estimates, scaled to that."""
    briefing, window = context.briefing, context.window
    topics = {as_note(text): topic for topic, text in context.standing_notes.items()}
    system = Counter(dict(briefing.parts) or {"": tokens_in(briefing.system)})
    tools = Counter({"": tokens_in_briefing(briefing) - tokens_in(briefing.system)})
    notes, said, replies, results = (Counter[str]() for _ in range(4))
    names: dict[str, str] = {}
    for message in context.conversation():
        if isinstance(message, Reply):
            replies[""] += tokens_in_message(message)
            names = {call.id: call.name for call in message.calls}
            continue
        said[""] += tokens_in_message(Turn((), (), message.said, message.attached_to(None)))
        for note in message.notes:
            notes[topics.get(note, "")] += tokens_in(note)
        for result in message.results:
            results[names.get(result.call_id, "")] += tokens_in_message(
                Turn((result,), (), (), message.attached_to(result))
            )
    parts = {
        "System prompt": system,
        "Tools": tools,
        "Notes": notes,
        "Your messages": said,
        "Replies": replies,
        "Tool results": results,
    }
    scale = window.used / sum(part.total() for part in parts.values()) if window.used else 1

    def share(label: str, part: Counter[str]) -> Share:
        details = (Share(name, round(size * scale)) for name, size in part.most_common(_MOST_DETAILS) if name)
        return Share(label, round(part.total() * scale), tuple(details))

    remark = f"Compaction starts at {round(threshold * window.size):,} tokens." if threshold else "Compaction is off."
    return Shares(window.size, tuple(share(label, part) for label, part in parts.items() if part.total()), remark)
