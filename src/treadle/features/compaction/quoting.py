"""Shortens text, and makes it safe to put in a note."""

from treadle.core.text import escape_tags


def clipped(text: str, length: int, pointer: str = "") -> str:
    """The text without its middle. Commands and the marks around outside text are at the start and the end."""
    if len(text) <= length + len(pointer) + 50:
        return text
    head, tail = text[: length * 2 // 3], text[len(text) - length // 3 :]
    return f"{head}\n[{len(text) - length:,} characters are left out.{pointer}]\n{tail}"


def defused(text: str) -> str:
    """For quoting inside a note, which the text must not be able to end."""
    return escape_tags(text, r"(treadle-note|request|account)\b")
