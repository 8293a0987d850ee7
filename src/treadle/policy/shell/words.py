"""A shell word, as far as it can be known before the command runs."""

import re
from collections.abc import Iterator
from itertools import pairwise

from msgspec import Struct

UNKNOWN = "\0"
"""Stands for the value of an expansion. No command can hold this character itself."""

MOST_FROM_BRACES = 1_000

_SPECIAL = re.compile(r"[\\*?\[\]{},~=.]")
_ESCAPED = re.compile(r"\\(.)", re.DOTALL)
_TOKENS = re.compile(r"\\.|.", re.DOTALL)
_WILD = re.compile(r"[*?]|\[.*\]", re.DOTALL)
_RANGE = re.compile(r"(-?\d{1,9}|[A-Za-z])\.\.(-?\d{1,9}|[A-Za-z])(\.\.-?\d+)?")


class UnreadableError(Exception):
    """The command is not valid bash, or uses a form that cannot be followed with certainty."""


class Word(Struct, frozen=True):
    source: str
    form: str  # without quotes: a special character that was quoted has a backslash before it
    splits: bool = False  # whether an expansion in it can yield any number of words
    is_found: bool = False  # whether it stands for what `find` found, which is judged by where that looks

    @classmethod
    def of(cls, text: str) -> "Word":
        return cls(text, quoted(text))

    @property
    def text(self) -> str:
        return _ESCAPED.sub(r"\1", self.form) if "\\" in self.form else self.form

    @property
    def is_known(self) -> bool:
        return UNKNOWN not in self.form

    @property
    def is_glob(self) -> bool:
        return _WILD.search(_ESCAPED.sub("", self.form)) is not None

    @property
    def is_literal(self) -> bool:
        return self.is_known and not self.is_glob

    @property
    def glob(self) -> str:
        """In the syntax of Python's glob module."""
        unescaped = _ESCAPED.sub(lambda match: f"[{match[1]}]" if match[1] in "*?[" else match[1], self.form)
        return unescaped.replace("[^", "[!")

    def could_be(self, text: str) -> bool:
        if self.splits:
            return True
        if self.is_literal:
            return self.text == text
        # Only the fixed ends are compared, which errs towards yes.
        pieces = re.split(r"[*?\[\]\0]", self.text)
        return text.startswith(pieces[0]) and text.endswith(pieces[-1])


ANY_WORDS = Word("...", UNKNOWN, splits=True)


def quoted(text: str) -> str:
    """The form of text that stood in quotes."""
    return _SPECIAL.sub(r"\\\g<0>", text)


def without_braces(word: Word) -> list[Word]:
    """`a{b,c}` is the two words `ab` and `ac`."""
    if "{" not in word.form:
        return [word]
    forms = []
    for form in _expanded(_TOKENS.findall(word.form)):
        forms.append(form)
        if len(forms) > MOST_FROM_BRACES:
            return [Word(word.source, UNKNOWN, splits=True)]
    if "$" in word.form and forms != [word.form]:  # {$,}x makes $x, which is then expanded
        return [Word(word.source, UNKNOWN, splits=True)]
    return [Word(word.source, form, word.splits) for form in forms if form]


def _expanded(tokens: list[str]) -> Iterator[str]:
    opened: list[list[int]] = []  # for each open brace: its position, then those of its commas
    for position, token in enumerate(tokens):
        if token == "{":
            opened.append([position])
        elif token == "," and opened:
            opened[-1].append(position)
        elif token == "}" and opened:
            marks = [*opened.pop(), position]
            choices = [tokens[start + 1 : end] for start, end in pairwise(marks)]
            if len(choices) == 1:
                choices = _range("".join(choices[0]))
            for choice in choices:
                yield from _expanded(tokens[: marks[0]] + choice + tokens[position + 1 :])
            if choices:
                return
    yield "".join(tokens)


def _range(text: str) -> list[list[str]]:
    if not (found := _RANGE.fullmatch(text)):
        return []
    ends = (found[1], found[2])
    if all(end.isalpha() for end in ends) and ends[0].islower() == ends[1].islower():
        first, last = sorted(map(ord, ends))
        return [[chr(code)] for code in range(first, last + 1)]
    if any(end.isalpha() for end in ends):
        raise UnreadableError(f"the range {{{text}}}")
    first, last = sorted(map(int, ends))
    width = max(map(len, ends)) if any(end.startswith("0") and end != "0" for end in ends) else 0
    return [[str(number).zfill(width)] for number in range(first, min(last, first + MOST_FROM_BRACES) + 1)]
