"""Working notes. Each is a topic of the session, so it outlasts a compaction and a resume, and follows a rewind."""

from itertools import count

from treadle.core.context import Context
from treadle.core.errors import ToolError
from treadle.core.memory import as_key
from treadle.features.memory.extension import PROMPTS
from treadle.features.memory.showing import defused

_TOPIC = "working note "
_MOST_CHARACTERS = 8_000
_SHARE_OF_WINDOW = 0.2  # in characters for each token


def working_notes(context: Context) -> dict[str, str]:
    """By key, as the model sees them."""
    notes = context.standing_notes.items()
    keyed = ((topic.removeprefix(_TOPIC), text) for topic, text in notes if topic.startswith(_TOPIC))
    return {key: text for key, text in keyed if text != _dropped(key)}


def note_texts(context: Context) -> dict[str, str]:
    """By key, as they were written."""
    return {key: note.partition(": ")[2] for key, note in working_notes(context).items()}


def write_note(text: str, key: str, context: Context) -> str:
    """Returns its key. With that of an earlier note, it replaces it."""
    if not text:
        raise ToolError("Give the note as text.")
    notes, text = working_notes(context), defused(context.redact(text))
    twin = next((name for name, written in note_texts(context).items() if written == text), "")
    unused = next(name for number in count(1) if _TOPIC + (name := f"note-{number}") not in context.standing_notes)
    key = as_key(key)[:60] or twin or unused
    note = PROMPTS["Note after outside text" if context.has_read_foreign_text else "Note"].format(key=key, text=text)
    room = min(_MOST_CHARACTERS, int(context.window.size * _SHARE_OF_WINDOW))
    if sum(map(len, (notes | {key: note}).values())) > room:
        raise ToolError(f"Working notes may have {room:,} characters in all. Shorten this one, or forget others.")
    context.note(note, _TOPIC + key)
    return key


def drop_note(key: str, context: Context) -> None:
    context.note(_dropped(key), _TOPIC + key)


def _dropped(key: str) -> str:
    return PROMPTS["Dropped note"].format(key=key)
