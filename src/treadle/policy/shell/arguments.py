"""A command's words, sorted into options and operands."""

from collections.abc import Sequence

from treadle.policy.shell.words import UNKNOWN, Word, quoted


class Arguments:
    """Wherever a method takes `names`, they are options with spaces between, as in "-r --recursive"."""

    def __init__(self, words: Sequence[Word], valued: str = "", *, options_first: bool = False) -> None:
        """`valued` lists the options that take a value. With `options_first`, the first operand ends them."""
        self.options: list[tuple[str, Word | None]] = []
        self.operands: list[Word] = []
        self.uncertain = False  # whether an expansion could add an option
        takes_value = valued.split()
        rest = list(reversed(words))
        while rest:
            word = rest.pop()
            text = word.text
            if text == "--":
                break
            if text == "-" or not text.startswith("-"):
                self.uncertain |= word.splits or (text.startswith(UNKNOWN) and not word.is_found)
                self.operands.append(word)
                if options_first:
                    break
                continue
            for name, attached in _options_in(text, takes_value):
                value = Word(word.source, quoted(attached), word.splits) if attached is not None else None
                if value is None and name in takes_value and rest:
                    value = rest.pop()
                self.uncertain |= UNKNOWN in name or word.splits or bool(value and value.splits)
                self.options.append((name, value))
        self.operands += reversed(rest)

    def has(self, names: str) -> bool:
        return any(_is_one_of(option, names) for option, _ in self.options)

    def may_have(self, names: str) -> bool:
        return bool(names) and (self.uncertain or self.has(names))

    def has_only(self, names: str) -> bool:
        return all(option in names.split() for option, _ in self.options)

    def values(self, names: str) -> list[Word]:
        return [value for option, value in self.options if value and _is_one_of(option, names)]


def _options_in(text: str, takes_value: Sequence[str]) -> list[tuple[str, str | None]]:
    """`-abn5` is -a, -b, and -n with the value 5."""
    if text.startswith("--") or text in takes_value:
        name, equals, value = text.partition("=")
        return [(name, value if equals else None)]
    found: list[tuple[str, str | None]] = []
    for position, letter in enumerate(text[1:], 2):
        if f"-{letter}" in takes_value:
            return [*found, (f"-{letter}", text[position:] or None)]
        found.append((f"-{letter}", None))
    return found


def _is_one_of(option: str, names: str) -> bool:
    """Most programs take the start of a long option for the whole."""
    return any(option == name or (option.startswith("--") and name.startswith(option)) for name in names.split())
