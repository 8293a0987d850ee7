"""The words that the index holds for a text, and those that it looks for."""

import re
from itertools import pairwise

from treadle.core.text import well_formed
from treadle.core.words import is_ideographic, terms

MOST_QUERY_WORDS = 48

_MOST_REMEMBERED = 200_000
_LONGEST_NAME = 100  # a longer run of ASCII is data
_SPACES = bytes(byte if byte > 127 or chr(byte).isalnum() or chr(byte) == "_" else 32 for byte in range(256))
_FILLERS = frozenset(
    terms(
        "a an the this that these those it its i we you my our they their there here is are was were be been being am "
        "do does did done has have had can could should would will what where which who whose when why how of in on at "
        "to for from by with as into about and or but if so than then also such s t me us code "
        "的 了 是 在 哪里 哪个 哪儿 在哪 什么 怎么 如何 怎样 是否 一个 这个 代码"
    )
)


class _Spellings(dict[bytes, str]):
    """Code repeats its names, so each is cut up only once."""

    def __missing__(self, name: bytes) -> str:
        if len(name) > _LONGEST_NAME:
            return "" if name.isascii() else " ".join(_words_in(name.decode()))
        if len(self) > _MOST_REMEMBERED:
            self.clear()
        words = self[name] = " ".join(_words_in(name.decode()))
        return words


_spellings = _Spellings()


def names_in(text: str) -> list[bytes]:
    """Each run of letters, digits and underscores."""
    return text.encode(errors="replace").translate(_SPACES).split()


def indexed(text: str) -> str:
    """The parts of each name, and then the whole of it. A change to this needs a new format of the database."""
    return " ".join(map(_spellings.__getitem__, names_in(text)))


def query_words(query: str) -> list[str]:
    """With neighbours joined, so that "time zone" finds `timezone`, and `time_zone` above all."""
    everything = indexed(well_formed(query)).split()
    telling = [word for word in everything if word not in _FILLERS] or everything
    plain = (pair for pair in pairwise(terms(query)) if all(map(str.isascii, pair)) and _FILLERS.isdisjoint(pair))
    return list(dict.fromkeys([*telling, *map("".join, plain)]))[:MOST_QUERY_WORDS]


def expression(words: list[str], operator: str) -> str:
    """For FTS5. A lone Chinese character finds the pairs that start with it."""
    phrases = (f'"{word}"*' if len(word) == 1 and is_ideographic(word) else f'"{word}"' for word in words)
    return f" {operator} ".join(phrases)


def _words_in(text: str) -> list[str]:
    words = terms(text)
    if len(words) > 1:
        words += ("".join(parts) for name in re.findall(r"\w+", text, re.ASCII) if len(parts := terms(name)) > 1)
    return words
