"""The command patterns of rules, such as `git push *`."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from msgspec import Struct

from treadle.policy.rules import Certainty, wildcard_match
from treadle.policy.shell.arguments import Arguments
from treadle.policy.shell.parser import ASSIGNMENT, Parser
from treadle.policy.shell.words import UNKNOWN, UnreadableError, Word

_SYNONYMS = ({"-f", "--force"}, {"-r", "-R", "--recursive"})


class Pattern(Struct, frozen=True):
    text: str
    words: tuple[str, ...]  # none, if the pattern is more than one plain command
    is_open: bool  # whether any arguments may follow

    @staticmethod
    @cache
    def of(pattern: str) -> "Pattern":
        text = re.sub(r":\*$", " *", pattern).strip()
        words: tuple[str, ...] = ()
        with suppress(UnreadableError, RecursionError):
            scanner = Parser(text.removesuffix(" *"))
            found = list(iter(scanner.word, None))
            if scanner.at == len(scanner.text) and all(word.is_known for word in found):
                words = tuple(word.text for word in found)
        return Pattern(text, words, text.endswith(" *"))

    @property
    def sets_variables(self) -> bool:
        return bool(self.words and ASSIGNMENT.match(self.words[0]))

    def covers(self, words: Sequence[Word]) -> bool:
        """Whether the command fits, whatever its expansions yield."""
        if not self.words or not words or " " in words[0].text:
            return False
        pattern, text = " ".join(self.words), " ".join(word.text for word in words)
        return wildcard_match(pattern, text) or (self.is_open and wildcard_match(f"{pattern} *", text))

    def names(self, operation: str) -> bool:
        """Whether it spells out each word of the operation."""
        spelt = {word.rstrip("*").rpartition("/")[2] for word in self.words} | {w.rstrip("*") for w in self.words}
        return all(word in spelt or word in self.words for word in operation.split())

    def restricts(self, words: Sequence[Word]) -> Certainty:
        """Whether the command is one that the pattern means, in any spelling."""
        if not self.words or not words:
            return ""
        program = Word(words[0].source, words[0].form.rpartition("/")[2], words[0].splits)
        if self.covers(words) or self.covers([program, *words[1:]]):
            return "surely"
        name = self.words[0].rpartition("/")[2]
        if not program.is_literal or program.splits:
            return "maybe" if program.could_be(name) else ""
        spellings = (program.text.lower(), program.text.lower().rstrip("0123456789."))  # pip3 is pip
        if not any(wildcard_match(name.lower(), spelling) for spelling in spellings):
            return ""
        given = Arguments(words[1:])
        options = [option for option, _ in Arguments([Word.of(word) for word in self.words[1:]]).options]
        wanted = [word for word in self.words[1:] if not word.startswith("-")]
        if not (self.is_open or self.words[-1].endswith("*")) and len(words) > len(self.words):
            return ""
        has_options = all(given.has(_spellings(option)) for option in options)
        operands = _leads_with(wanted, words[1:])
        if has_options or not operands:
            return operands
        return "maybe" if given.uncertain else ""

    def occurs_in(self, text: str, *, as_command: bool = False) -> bool:
        """For text that cannot be parsed. `as_command` asks that it follow a quote or an operator."""
        bare = " ".join(re.sub(r"([;&|])", r" \1 ", self.text.removesuffix(" *")).split())
        pieces = [re.escape(piece).replace(r"\ ", r"""[\s"',]+?""") for piece in _unquoted(bare).split("*")]
        before = r"""(?:^|["'`;&|=!])\s?(?:/\S{1,20}/)?""" if as_command else r"(?<![\w-])"
        searched = text if as_command else " ".join(re.sub(r"([;&|])", r" \1 ", _unquoted(text)).split())
        pieces[0] = before + pieces[0]
        pieces[-1] += r"(?![\w-])"
        return _are_in_turn(pieces, searched)


def _are_in_turn(pieces: list[str], text: str) -> bool:
    """Each soon after the one before, on its line. One expression for them all would take exponential time."""
    ends: list[int] = []

    def follows(start: int) -> bool:
        nearest = bisect_right(ends, start) - 1
        if nearest < 0 or start - ends[nearest] > 200:
            return False
        return "\n" not in text[ends[nearest] : start].lstrip(" \t\r\n\"',")  # a piece may end in more of these

    for number, piece in enumerate(pieces):
        found = re.finditer(f"(?=({piece}))", text)
        if not (ends := sorted(one.end(1) for one in found if not number or follows(one.start()))):
            return False
    return True


def _unquoted(text: str) -> str:
    return re.sub(r"\\\n|[\"'\\]", "", text)


def _spellings(option: str) -> str:
    return " ".join(next((group for group in _SYNONYMS if option in group), {option.rstrip("*")}))


def _leads_with(wanted: Sequence[str], words: Sequence[Word]) -> Certainty:
    """Whether the operands start with `wanted`. A word after an option may be that option's value."""
    matched, after_option = 0, False
    for word in words:
        if matched == len(wanted):
            break
        is_option = word.text.startswith(("-", "+")) and not word.splits
        if word.splits:
            return "maybe"
        if wildcard_match(wanted[matched], word.text) and UNKNOWN not in word.text:
            matched += 1
        elif not (word.is_literal or is_option) and word.could_be(wanted[matched]):
            return "maybe"
        elif not (is_option or after_option or wanted[matched] == "*"):
            return ""
        after_option = is_option and "=" not in word.text
    return "surely" if matched == len(wanted) else ""
