"""Treadle's words in the user's language.

Everything is written in English, which is what the log and the model get. A front end translates a message as it
shows it, one sentence at a time, so the layers below know nothing of this. What has no translation stays as it is.
"""

import os
import re
from functools import cache, lru_cache
from pathlib import Path

_SENTENCE_END = r"(?<=[^\s./][.?!]) (?=[^`]*(?:`[^`]*`[^`]*)*$)"  # but not between backticks
_SLOT = r"(\{[#*]?\})"
_LONGEST = 2_000
_DEEPEST = 3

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
    import tomllib

    files = sorted(Path(__file__).with_name("zh").glob("*.toml"))
    return {english: zh for file in files for english, zh in tomllib.loads(file.read_text(encoding="utf-8")).items()}


@lru_cache(maxsize=500)
def _in_chinese(text: str) -> str:
    return re.sub(r"(?<=[。？！]) ", "", " ".join(_translated(one) or one for one in sentences(text)))


def _translated(text: str, depth: int = 0) -> str | None:
    if text in catalogue() and not re.search(_SLOT, text):
        return catalogue()[text]
    for words, slots, chinese in _templates() if depth < _DEEPEST else ():
        if values := _between(words, text):
            filled = [_filling(slot, value, depth) for slot, value in zip(slots, values, strict=True)]
            if None not in filled:
                return chinese.format(*filled)
    return None


def _filling(slot: str, value: str, depth: int) -> str | None:
    if slot == "{*}":
        return _translated(value, depth + 1)
    if slot == "{#}":
        return value if re.fullmatch(r"[\d,.<%]+", value) else None
    return catalogue().get(value, value) if value.startswith("the ") else value


@cache
def _templates() -> list[tuple[list[str], list[str], str]]:
    """The words around the slots, the slots, and the Chinese. The most specific come first."""
    split = ((re.split(_SLOT, english), chinese) for english, chinese in catalogue().items())
    templates = [(parts[::2], parts[1::2], chinese) for parts, chinese in split if parts[1:]]
    return sorted(templates, key=lambda template: (-len("".join(template[0])), template[1].count("{}")))


def _between(words: list[str], text: str) -> list[str]:
    """Nothing, unless the text has all of the words in order."""
    first, *middle, last = words
    if not (text.startswith(first) and text[len(first) :].endswith(last)):
        return []
    rest, values = text[len(first) : len(text) - len(last)], []
    for word in middle:
        value, found, rest = rest.partition(word)
        if not found:
            return []
        values.append(value)
    return [*values, rest]
