"""Treadle's words in the user's language.

Everything is written in English, which is what the log and the model get. A front end translates a message as it
shows it, one sentence at a time, so the layers below know nothing of this. What has no translation stays as it is.
"""

import os
import re
from functools import cache, lru_cache
from pathlib import Path

_SENTENCE_END = r"(?<=[.?!]) (?=[A-Z`“/-])"
_LONGEST = 2_000

_is_chinese = False


def choose_language(setting: str) -> None:
    global _is_chinese
    locale = (os.environ.get(name) for name in ("LC_ALL", "LC_MESSAGES", "LANG"))
    wanted = setting if setting != "auto" else os.environ.get("LANGUAGE") or next(filter(None, locale), "")
    _is_chinese = bool(re.match(r"(?i)zh|.*(chinese|中文)", wanted))


def tr(text: str) -> str:
    return _in_chinese(text) if _is_chinese and len(text) <= _LONGEST else text


def sentences(text: str) -> list[str]:
    return re.split(_SENTENCE_END, text)


@cache
def catalogue() -> dict[str, str]:
    """In the English, each {} stands for any text. The Chinese puts those back as {} in order, or as {0}, {1}."""
    import tomllib

    return tomllib.loads(Path(__file__).with_name("zh.toml").read_text(encoding="utf-8"))


@lru_cache(maxsize=500)
def _in_chinese(text: str) -> str:
    return re.sub(r"(?<=[。？！]) ", "", " ".join(map(_sentence, sentences(text))))


def _sentence(text: str) -> str:
    if text in catalogue() and "{}" not in text:
        return catalogue()[text]
    for parts, chinese in _templates():
        if (values := _values(text, parts)) is not None:
            # Only a phrase is looked up in turn: a single word is likelier the name of a file or a command.
            return chinese.format(*(_sentence(value) if " " in value and value != text else value for value in values))
    return text


@cache
def _templates() -> list[tuple[list[str], str]]:
    """The most specific first."""
    templates = [(english.split("{}"), chinese) for english, chinese in catalogue().items() if "{}" in english]
    return sorted(templates, key=lambda template: -sum(map(len, template[0])))


def _values(text: str, parts: list[str]) -> list[str] | None:
    first, *middle, last = parts
    if not (text.startswith(first) and text[len(first) :].endswith(last)):
        return None
    rest, values = text[len(first) : len(text) - len(last)], []
    for part in middle:
        value, found, rest = rest.partition(part)
        if not found:
            return None
        values.append(value)
    values.append(rest)
    # "{} files" is about a number, and must not take in any sentence that ends so.
    return values if first or len("".join(parts)) > 24 or " " not in values[0] else None
