"""Shortens text, and makes it safe to put in a note."""

import re


def clipped(text: str, length: int, pointer: str = "") -> str:
    """Its start and its end, where commands and marks of outside text are."""
    if len(text) <= length + len(pointer) + 50:
        return text
    head, tail = text[: length * 2 // 3], text[len(text) - length // 3 :]
    return f"{head}\n[{len(text) - length:,} characters are left out.{pointer}]\n{tail}"


def defused(text: str) -> str:
    """For quoting inside a note, which the text must not be able to end."""
    return re.sub(r"(?i)<(?=\s*/?\s*(treadle-note|request|account)\b)", "&lt;", text)
