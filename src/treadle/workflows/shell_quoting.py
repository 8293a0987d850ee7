"""Puts values into a shell command, each as one word of data. Where quoting cannot make it so, it refuses."""

import re
from functools import lru_cache
from typing import Literal

from treadle.app.yaml.fields import as_text
from treadle.workflows.expressions import TemplateError, evaluate
from treadle.workflows.templates import Scope, interleave, template

Quoting = Literal["", "'", '"', "#"]

_HOLE = "\0"
_USE_A_VARIABLE = "Set a variable first, as in v={{ ... }}, and write $v there."
_PASS_IT = """Pass it as an argument, as in sh -c 'echo "$1"' sh {{ ... }}."""
_OPENERS = {"!", "{", "if", "then", "elif", "else", "while", "until", "do", "time", "command", "builtin", "exec"}
_EVALUATORS = {"eval", "let", "trap", "alias", "unset"}
_DECLARERS = {"declare", "typeset", "local", "readonly", "export"}
_ARITHMETIC = {"-eq", "-ne", "-lt", "-le", "-gt", "-ge", "-v"}
_CODE_FLAGS = {r"(ba|da|z|k)?sh|python[\d.]*": r"-[a-zA-Z]*c", r"node|perl|ruby": r"-[a-z]*[eE]|--eval"}
_ASSIGNMENT = r"\w+(\[[^\]]*\])?\+?="
_SIMPLE_EXPANSION = r"""\$\{(?:[^}{'"`$\\]|\$\w|\$\{\w+\}|"[\w ./$-]*")*\}"""
_HEREDOC = r"""<<(-?)[ \t]*(?:'([^'\n]*)'|"([^"\\\n]*)"|\\([\w.-]+)|([\w.\0-]+))(?=[\s;&|<>)]|\Z)"""
_DEEPEST = 50


def fill_command(source: str, scope: Scope) -> str:
    texts, holes = template(source)
    words = []
    for hole, quoting in zip(holes, quotings(source), strict=True):
        if "\0" in (value := "" if quoting == "#" else as_text(evaluate(hole, scope))):
            raise TemplateError("A value holds a NUL character, which no command can be given.")
        quoted = "'" + value.replace("'", "'\\''") + "'"
        words.append("" if quoting == "#" else quoting + quoted + quoting)  # out of the quotes around it, and back in
    return interleave(texts, words)


@lru_cache(maxsize=1024)
def quotings(source: str) -> tuple[Quoting, ...]:
    """What each hole stands in: nothing, either kind of quotes, or a comment."""
    if _HOLE in source:
        raise TemplateError("A command cannot hold a NUL character.")
    texts, holes = template(source)
    return _Scanner(_HOLE.join(texts)).scan() if holes else ()


class _LostError(Exception):
    """From here on, bash might read the quotes in another way than we would."""


def _refusal(place: str, advice: str) -> TemplateError:
    return TemplateError(f"A value cannot be kept as data {place}. {advice}")


class _Scanner:
    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0
        self._found: list[Quoting] = []
        self._heredocs: list[re.Match[str]] = []
        self._in_test = False  # between [[ and ]]

    def scan(self) -> tuple[Quoting, ...]:
        try:
            self._commands(0)
        except _LostError as lost:
            if len(self._found) < self._text.count(_HOLE):
                raise _refusal(f"in or after {lost}", _USE_A_VARIABLE) from None
        return tuple(self._found)

    def _commands(self, depth: int) -> None:
        """To the end, or inside $( ) to its close."""
        if depth > _DEEPEST:
            raise _LostError("so many brackets")
        words: list[str] = []
        opened, earlier = 0, len(self._heredocs)
        try:
            while self._at < len(self._text):
                if self._take(r"[ \t]+|\\\n") or self._comment() or self._redirection(depth):
                    continue
                if self._sees(r"\(\("):
                    self._arithmetic()
                elif sign := self._take(r"[;&|()\n]"):
                    if not self._in_test:
                        _check_command(words)
                        words = []
                    opened += {"(": 1, ")": -1}.get(sign[0], 0)
                    if sign[0] == "\n":
                        self._skip_heredocs(earlier)
                    elif depth and opened < 0:
                        return
                else:
                    words.append(word := self._word(depth))
                    self._in_test = word == "[[" or (self._in_test and word != "]]")
                    if depth and word == "case":  # its patterns close brackets that were never opened
                        raise _LostError("a `case` inside $( )")
        finally:
            _check_command(words)

    def _comment(self) -> bool:
        if not self._sees("#"):
            return False
        if self._in_test or self._text[self._at - 1 : self._at] not in ("", " ", "\t", "\n", ";"):
            raise _LostError("a # that may start a comment")
        self._found += ["#"] * self._must(r"[^\n]*", "").count(_HOLE)
        return True

    def _redirection(self, depth: int) -> bool:
        if self._sees(r"[<>(]+\\\n"):
            raise _LostError("a sign that is cut by the line's end")
        if self._sees(r"[<>]\("):
            return False
        if self._sees(r"\d*<<(?!<)"):
            self._take(r"\d*")
            if not (start := self._take(_HEREDOC)) or _HOLE in start[0]:
                raise _LostError("a here-document with such an end")
            self._heredocs.append(start)
        elif sign := self._take(r"\d*(<<<|&>>?|[<>]&|>[>|]?|<>?)[ \t]*"):
            if _HOLE in self._word(depth) and sign[1].endswith("&"):  # bash expands that word twice
                raise _refusal(f"after {sign[1]}", "Use > in its place.")
        else:
            return False
        return True

    def _skip_heredocs(self, earlier: int) -> None:
        if earlier:
            raise _LostError("a here-document that starts inside $( )")
        while self._heredocs:
            start = self._heredocs.pop(0)
            end = next(word for word in start.groups()[1:] if word is not None)
            while line := self._take(r"(?!\Z)((?:\\.|[^\n])*)\n?" if start[5] else r"(?!\Z)([^\n]*)\n?"):
                if _HOLE in line[1]:
                    raise _refusal("in a here-document", f"Use printf %s {{{{ ... }}}}. {_USE_A_VARIABLE}")
                text = line[1].replace("\\\n", "")
                if (text.lstrip("\t") if start[1] else text) == end:
                    break

    def _word(self, depth: int) -> str:
        """Its text without quotes, as far as that is known."""
        parts = []
        while True:
            if plain := self._take(r"""[^ \t\n;&|()<>'"`$\\]+"""):
                self._found += [""] * plain[0].count(_HOLE)
                parts.append(plain[0])
            elif self._sees("'"):
                parts.append(self._must("'[^']*'", "a quote that is not closed")[1:-1])
                self._found += ["'"] * parts[-1].count(_HOLE)
            elif self._take('"'):
                parts.append(self._double_quoted(depth))
            elif self._sees(r"\$'"):
                self._without_holes(self._must(r"\$'(?:\\.|[^'\\])*'", "a quote that is not closed"), "inside $' '")
            elif self._take(r"[<>]\("):
                self._commands(depth + 1)
            elif self._sees(r"[`$\\]"):
                parts.append(self._special(depth))
            else:
                return "".join(parts)

    def _double_quoted(self, depth: int) -> str:
        parts = []
        while not self._take('"'):
            if self._sees(r"[`$\\]"):
                parts.append(self._special(depth))
            elif plain := self._take(r'[^"`$\\]+'):
                self._found += ['"'] * plain[0].count(_HOLE)
                parts.append(plain[0])
            else:
                raise TemplateError("A quote in the command is not closed.")
        return "".join(parts)

    def _special(self, depth: int) -> str:
        """What starts with a backslash, a backtick or a dollar."""
        if self._sees(r"[$\\]\0"):
            raise _refusal(f"right after {self._text[self._at]}", "Write {{ ... }} with nothing before it.")
        if escaped := self._take(r"\\(.?)"):
            return escaped[1].strip("\n")
        if self._sees("`"):
            self._without_holes(self._must(r"`(?:\\.|[^`\\])*`", "a backtick"), "inside backticks", "Use $( ).")
        elif self._sees(r"\$\{"):
            self._without_holes(self._must(_SIMPLE_EXPANSION, "such a ${ }"), "inside ${ }")
        elif self._sees(r"\$\[|\$\(?\\\n"):
            raise _LostError("such a use of $")
        elif self._take(r"\$(?=\(\()"):
            self._arithmetic()
        elif self._take(r"\$\("):
            in_test, self._in_test = self._in_test, False
            self._commands(depth + 1)
            self._in_test = in_test
        else:
            self._take(r"\$\$?")
        return "$"

    def _arithmetic(self) -> None:
        found = self._must(r"""\(\((?:[^()'"`\\]|\([^()'"`\\]*\))*\)\)""", "such a (( ))")
        self._without_holes(found, "in arithmetic", "Compare it in [ ], or in the step's `if`.")

    def _without_holes(self, text: str, place: str, advice: str = _USE_A_VARIABLE) -> None:
        if _HOLE in text:
            raise _refusal(place, advice)

    def _sees(self, pattern: str) -> re.Match[str] | None:
        return re.compile(pattern, re.DOTALL).match(self._text, self._at)

    def _take(self, pattern: str) -> re.Match[str] | None:
        if found := self._sees(pattern):
            self._at = found.end()
        return found

    def _must(self, pattern: str, otherwise: str) -> str:
        if not (found := self._take(pattern)):
            raise _LostError(otherwise)
        return found[0]


def _check_command(words: list[str]) -> None:
    """Some commands read even a quoted word as code."""
    if _HOLE not in (line := " ".join(words)):
        return
    if re.search(r"\[[^\]]*\0[^\]]*\]\+?=", line):
        raise _refusal("as an array's index", "Use a file, or a case.")
    start = next(
        (at for at, word in enumerate(words) if word not in _OPENERS and not re.match(_ASSIGNMENT, word)), None
    )
    if start is None:
        return
    name, *rest = words[start:]
    if _HOLE in name:
        raise _refusal("as a command's name", "If it is meant to be run, write printf %s {{ ... }} | bash.")
    for before, word, after in zip([name, *rest], rest, [*rest[1:], ""], strict=False):
        if _HOLE not in word:
            continue
        is_plain = re.match(r"\w+=", word) and not rest[0].startswith("-")
        if name in _EVALUATORS or (name in _DECLARERS and not is_plain):
            raise _refusal(f"when {name} gets it", _PASS_IT if name == "eval" else _USE_A_VARIABLE)
        if name == "[[" and _ARITHMETIC & {before, after}:
            raise _refusal("in arithmetic", "Compare it in [ ], or in the step's `if`.")
        if before == "-v" and name in ("printf", "test", "["):
            raise _refusal("as a variable's name", "Use a file, or a case.")
    _check_scripts(words[start:])


def _check_scripts(words: list[str]) -> None:
    for programs, flags in _CODE_FLAGS.items():
        start = next((at for at, word in enumerate(words) if re.fullmatch(programs, word.rpartition("/")[2])), None)
        if start is None:
            continue
        flag = next((at for at in range(start + 1, len(words) - 1) if re.fullmatch(flags, words[at])), None)
        is_own = flag is not None and all(
            word.startswith("-") or word == "pipefail" for word in words[start + 1 : flag]
        )
        if flag is not None and is_own and "-m" not in words[start:flag] and _HOLE in words[flag + 1]:
            raise _refusal(f"in the code that {words[start]} runs", _PASS_IT)
