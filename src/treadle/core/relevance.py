"""Whether a short text has to do with a prompt, going by their words."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from treadle.core.words import terms

_FILLERS = frozenset(
    re.findall(
        r"\w+",
        """
        about after again all also am an and any are as at be because been before but by can could did
        do does don for from get go goes had has have he hello her here hi his how if in into is it its
        just let like ll make me more my need no not now of ok okay on one only or our out please re she
        should so some than thank thanks that the their them then there these they this those through to
        too up us use used uses using ve very want was we were what when where which who why will with
        would yes you your 可以 一下 一个 如何 需要 应该 现在 继续 谢谢 使用 没有
        """,
    )
)
_CHINESE_FILLERS = frozenset("的了吗呢吧啊是我你他她它们这那什么怎请把被和与")
_ENDING = re.compile(r"(?<=[a-z]{3})(ments?|ations?|at(e|es|ed|ing)|ings?|ies|ied|ed|es|(?<!s)s|e|y)$")
_DOUBLED = re.compile(r"([a-z])\1$")
_ENOUGH = 0.25
_RARE = 3


def keywords(text: str) -> list[str]:
    """The text's terms without filler words, in order, with the endings of English cut off."""
    return [_stem(term) for term in terms(text) if not _is_filler(term)]


def clearly_related(prompt: str, texts: Sequence[str]) -> list[bool]:
    """Whether each text shares a good part of its words with the prompt, or the prompt with it.

    One word in common is enough only if few of the texts have it.
    """
    wanted = set(keywords(prompt))
    held = [set(keywords(text)) for text in texts]
    holders = Counter(word for words in held for word in words & wanted)

    def is_related(words: set[str]) -> bool:
        shared = words & wanted
        is_telling = len(shared) > 1 or any(holders[word] <= _RARE for word in shared)
        return is_telling and len(shared) >= _ENOUGH * min(_length(words), _length(wanted))

    return list(map(is_related, held))


def _is_filler(term: str) -> bool:
    return term in _FILLERS or (len(term) == 1 and term.isascii()) or not _CHINESE_FILLERS.isdisjoint(term)


def _stem(term: str) -> str:
    stem = _ENDING.sub("", term)
    return _DOUBLED.sub(r"\1", stem.removesuffix("y")) if len(stem) > 3 else stem


def _length(words: Collection[str]) -> float:
    """Every other pair of Chinese characters straddles two words."""
    return sum(1 if word.isascii() else 0.5 for word in words)
