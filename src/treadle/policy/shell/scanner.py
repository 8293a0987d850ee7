"""Reads bash's words: quotes, expansions and here-documents."""

import re
from abc import ABC, abstractmethod

from treadle.policy.shell.tree import Node, Simple
from treadle.policy.shell.values import Values
from treadle.policy.shell.words import UNKNOWN, UnreadableError, Word, quoted

_BLANKS = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
_PLAIN = re.compile(r"""[^ \t\n;&|<>()'"\\$`]+""")
_PLAIN_IN_QUOTES = re.compile(r'[^"\\$`]+')
_SINGLE_QUOTED = re.compile(r"'([^']*)'")
_C_QUOTED = re.compile(r"\$'((?:[^'\\]|\\.)*)'", re.DOTALL)
_BACKQUOTED = re.compile(r"`((?:[^`\\]|\\.)*)`", re.DOTALL)
_VARIABLE = re.compile(r"\$(?:[A-Za-z_][A-Za-z0-9_]*|[0-9@*#?$!-])")
_PARAMETER = re.compile(r"[#!]?(?:[A-Za-z0-9_]+|[@*#?$!-])")
_INERT_OPERATOR = re.compile(r"(?:\[(?:[@*]|\d+)\])?(?:\}|:?[-+?]|[#%/^,]|:[ \d:-]+\})")
_C_ESCAPE = re.compile(r"\\(?:x([0-9A-Fa-f]{1,2})|([0-7]{1,3})|(.))", re.DOTALL)
_C_LETTERS = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))
# Arithmetic runs the substitutions in a subscript, and a prompt string runs its own, even from a quoted value.
_LATENT_CODE = re.compile(r"(?:\w\[[^\]]{0,200}|^\w+=[^`]{0,200}?)(?:\$\(|`)")
_LINE = re.compile(r"[^\n]*")
_JOINED_LINE = re.compile(r"(?:[^\n\\]|\\.?)*", re.DOTALL)


class Scanner(ABC):
    """A position in a command's text. It leaves the commands inside substitutions to its subclass, the parser."""

    def __init__(self, text: str, values: Values | None = None) -> None:
        self.text = text
        self.values = values or Values()
        self.at = 0
        self.command = Simple()  # the one being read, which collects what its words would run
        self.documents: list[tuple[Simple, Word, bool]] = []  # here-documents that start on the next line
        self._splits = False
        self._in_substitution = False

    @abstractmethod
    def commands_until(self, *ends: str) -> Node:
        """Parse commands, up to one of `ends`. The empty one is the end of the text."""

    def sees(self, text: str) -> bool:
        return self.text.startswith(text, self.at)

    def take(self, text: str) -> bool:
        if found := self.sees(text):
            self.at += len(text)
        return found

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def unexpected(self) -> UnreadableError:
        rest = self.text[self.at : self.at + 20].partition("\n")[0]
        return UnreadableError(f"a syntax error at `{rest}`" if rest else "something left open or missing")

    def skip_blanks(self) -> None:
        self.match(_BLANKS)

    def skip_lines(self) -> None:
        self.skip_blanks()
        while self.take("\n"):
            documents, self.documents = self.documents, []
            for document in documents:
                self._read_document(*document)
            self.skip_blanks()

    def word(self) -> Word | None:
        """None if an operator or the end comes next."""
        self.skip_blanks()
        start = self.at
        outer_splits, self._splits = self._splits, False  # this word may be in a substitution inside another
        pieces = []
        while (piece := self._piece()) is not None:
            pieces.append(piece)
        word = Word(self.text[start : self.at], "".join(pieces), self._splits)
        self._splits = outer_splits
        if "$" in word.source and re.search(r"(?<!\\)\{", word.form):  # braces come first: $a{b,c} is $ab and $ac
            self.values.is_doubtful = True
        if _LATENT_CODE.search(word.text):
            self.command.latent.append(word.text)
        return word if word.source else None

    def needed_word(self) -> Word:
        if word := self.word():
            return word
        raise self.unexpected()

    def arithmetic(self, opener: str = "(", end: str = "))") -> None:
        """Read to the end of an arithmetic expression. Bash evaluates the values of its variables as well."""
        start, depth = self.at, 0
        while depth or not self.take(end):
            char = self.text[self.at : self.at + 1]
            depth += (char == opener) - (char == end[0])
            if depth < 0 or char in ("", "'", "\\"):
                raise self.unexpected()
            if char in '$`"':
                self._piece()
            else:
                self.at += 1
        self.command.evaluates |= re.search(r"[A-Za-z_$`]", self.text[start : self.at]) is not None

    def _piece(self) -> str | None:
        """The form of the next piece of a word, outside quotes."""
        if plain := self.match(_PLAIN):
            return plain[0]
        if self.take("<(") or self.take(">("):
            self._substitution()
            return r"/dev/fd/63"
        if self.sees("\\\n"):
            if self.text[self.at + 2 : self.at + 3] not in ("", " ", "\t", "\n"):
                raise UnreadableError("a word that goes on in the next line")
            return None
        if self.take("\\"):
            char = self.text[self.at : self.at + 1]
            self.at += len(char)
            return quoted(char or "\\")
        if self.sees("'") or self.sees("$'"):
            if found := self.match(_SINGLE_QUOTED):
                return quoted(found[1])
            if found := self.match(_C_QUOTED):
                return quoted(_C_ESCAPE.sub(_c_character, found[1]))
            raise self.unexpected()
        if self.take('"') or self.take('$"'):
            return self._quoted_until('"')
        return self._expansion(in_quotes=False) if self.sees("$") or self.sees("`") else None

    def _quoted_until(self, end: str) -> str:
        """Text in double quotes, or with an empty `end`, the body of a here-document."""
        pieces = []
        while not (self.take(end) if end else self.at >= len(self.text)):
            if plain := self.match(_PLAIN_IN_QUOTES):
                pieces.append(quoted(plain[0]))
            elif self.at >= len(self.text):
                raise self.unexpected()
            elif self.sees("$") or self.sees("`"):
                pieces.append(self._expansion(in_quotes=True, escapable=end))
            elif not self.take("\\\n"):
                following = self.text[self.at + 1 : self.at + 2]
                if self.sees("\\") and following and following in f"$`\\{end}":
                    self.at += 1
                pieces.append(quoted(self.text[self.at]))
                self.at += 1
        return "".join(pieces)

    def _expansion(self, *, in_quotes: bool, escapable: str = "") -> str:
        start = self.at
        if self.take("$(("):
            self.arithmetic()
        elif self.take("$["):
            self.arithmetic("[", "]")
        elif self.take("$("):
            self._substitution()
        elif self.take("${"):
            self._parameter(in_quotes)
        elif found := self.match(_BACKQUOTED):
            inner = re.sub(rf"\\([$`\\{escapable}])", r"\1", found[1])
            self.command.substitutions.append(type(self)(inner).commands_until(""))
        elif not self.match(_VARIABLE):
            if self.sees("$\\\n") or not self.take("$"):
                raise self.unexpected()
            return "$"
        if form := self.values.form_of(self.text[start : self.at]):
            return form
        self._splits |= not in_quotes or re.match(r"\$(@|\{[^}]*@)", self.text[start : start + 80]) is not None
        return UNKNOWN

    def _substitution(self) -> None:
        outer = self.command, self.documents, self._in_substitution
        self.documents, self._in_substitution = [], True
        inner = self.commands_until(")")
        if self.documents or not self.take(")"):
            raise self.unexpected()
        self.command, self.documents, self._in_substitution = outer
        self.command.substitutions.append(inner)

    def _parameter(self, in_quotes: bool) -> None:
        if not (name := self.match(_PARAMETER)):
            raise self.unexpected()
        self.command.evaluates |= name[0].startswith("!") or not _INERT_OPERATOR.match(self.text, self.at)
        splits = self._splits
        while not self.take("}"):
            char = self.text[self.at : self.at + 1]
            if not char:
                raise self.unexpected()
            if char == "\\":
                self.at += 2
            elif char in "'\"$`" or self.sees("<(") or self.sees(">("):
                start = self.at
                self._piece()
                piece = self.text[start : self.at]
                # Whether these quotes protect anything depends on the operator and on the version of bash.
                if in_quotes and (piece.startswith("$'") or (char == "'" and re.search(r'[$`"\\}]', piece))):
                    raise UnreadableError("single quotes inside a quoted ${...}")
            else:
                self.at += 1
        self._splits = splits

    def _read_document(self, command: Simple, delimiter: Word, strips_tabs: bool) -> None:
        expands = not re.search(r"""['"\\]""", delimiter.source)
        lines = []
        while True:
            line = (self.match(_JOINED_LINE if expands else _LINE) or [""])[0]
            line = line.replace("\\\n", "") if expands else line
            line = line.lstrip("\t") if strips_tabs else line
            more = self.take("\n")
            if line == delimiter.text:
                break
            if not more or (self._in_substitution and line.startswith(delimiter.text) and ")" in line):
                raise UnreadableError(f"a here-document that does not end with the line {delimiter.text}")
            lines.append(line + "\n")
        body = type(self)("".join(lines))
        body.command = command
        command.stdin = Word(body.text, body._quoted_until("") if expands else quoted(body.text))


def _c_character(escape: re.Match[str]) -> str:
    hexadecimal, octal, letter = escape.groups()
    if letter is not None:
        return _C_LETTERS.get(letter, UNKNOWN if letter in "uUcx" else escape[0])
    code = int(hexadecimal, 16) if hexadecimal else int(octal, 8) % 256
    if not code:
        raise UnreadableError("a NUL inside a word")
    return chr(code) if code < 128 else UNKNOWN
