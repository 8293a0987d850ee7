"""Cuts text into the terms that a search matches."""

import re

_CJK = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[{_CJK}]+|[^\W\x00-\x7f{_CJK}]+")
_IS_CJK = re.compile(f"[{_CJK}]")


def terms(text: str) -> list[str]:
    """The words, in lower case. A name is cut at its humps and underscores, and Chinese into overlapping pairs."""
    found: list[str] = []
    for word in _WORD.findall(text):
        if len(word) > 2 and _IS_CJK.match(word):
            found += (word[start : start + 2] for start in range(len(word) - 1))
        else:
            found.append(word.lower())
    return found


def is_ideographic(text: str) -> bool:
    """Whether the text starts with Chinese, Japanese or Korean, where one character can be a word."""
    return _IS_CJK.match(text) is not None
