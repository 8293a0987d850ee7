"""Spells ripgrep's regular expressions, which are Rust's, in Python's syntax."""

import re
import unicodedata
import warnings
from functools import cache
from itertools import groupby

_ESCAPE = r"\\[pPxuU]\{[^}]*\}|\\b\{[a-z-]+\}|\\[pP]\w|\\x\w\w|\\u\w{4}|\\U\w{8}|\\."
_TOKEN = re.compile(
    rf"{_ESCAPE}|\(\?P?<(?![=!])[^>]*>|\(\?[a-zA-Z-]*[:)]|\(\?<?[=!]|(?:[*+?]|\{{ *\d+ *(?:, *\d* *)?\}})\??|.", re.S
)
_MEMBER = re.compile(rf"{_ESCAPE}|\[:\^?[a-z]+:\]|&&|--|~~|.", re.S)
_UNDECODED = r"\udc80-\udcff"  # bytes that are not UTF-8, which nothing matches
_ANY = f"[^{_UNDECODED}]"
_CONTROLS = {r"\a": "\a", r"\f": "\f", r"\n": "\n", r"\r": "\r", r"\t": "\t", r"\v": "\v"}
_PLACES = {
    "^": r"(?<![^\r\n])(?!(?<=\r)\n)",
    "$": r"(?![^\r\n])(?!(?<=\r)\n)",
    r"\A": r"\A",
    r"\z": r"\Z",
    r"\b": r"\b",
    r"\B": r"(?!\b)",
    **dict.fromkeys((r"\<", r"\b{start}"), r"\b(?=\w)"),
    **dict.fromkeys((r"\>", r"\b{end}"), r"\b(?<=\w)"),
    r"\b{start-half}": r"(?<!\w)",
    r"\b{end-half}": r"(?!\w)",
}
_POSIX = {"alnum": "0-9A-Za-z", "alpha": "A-Za-z", "ascii": r"\0-\x7f", "blank": r" \t", "cntrl": r"\0-\x1f\x7f"}
_POSIX |= {"digit": "0-9", "graph": "!-~", "lower": "a-z", "print": " -~", "punct": r"!-/:-@\[-`{-~"}
_POSIX |= {"space": r" \t-\r", "upper": "A-Z", "word": "0-9A-Za-z_", "xdigit": "0-9A-Fa-f"}
_CATEGORIES = {"letter": "l", "mark": "m", "number": "n", "punctuation": "p", "symbol": "s", "separator": "z"}
_CATEGORIES |= {"uppercaseletter": "lu", "lowercaseletter": "ll"}
# Python has no table of scripts, but a letter's name starts with its own.
_HAN = re.compile("CJK (UNIFIED|COMPATIBILITY IDEOGRAPH|RADICAL)|KANGXI|IDEOGRAPHIC (ITERATION|NUMBER ZERO)")
_SCRIPTS = ("latin", "greek", "cyrillic", "arabic", "hebrew", "hiragana", "katakana", "hangul", "thai", "devanagari")


class PatternError(Exception):
    pass


class Pattern:
    """`clue` is plain words, one of which is in every match. Looking for them first spares most of the work."""

    def __init__(self, source: str, *, ignore_case: bool, dot_all: bool) -> None:
        self._source, self._at = source, 0
        try:
            spelt, words = self._choice({flag for flag, on in (("i", ignore_case), ("s", dot_all)) if on})
            if self._at < len(source):
                raise PatternError("unopened group")
            with warnings.catch_warnings(action="ignore"):
                self.whole = re.compile(spelt)
            self.clue = re.compile("|".join(words))
        except (PatternError, re.error, ValueError, OverflowError, RecursionError) as error:
            raise PatternError(f"regex parse error:\n    {source}\nerror: {getattr(error, 'msg', error)}") from None

    def _next(self, kind: re.Pattern[str]) -> str:
        found = kind.match(self._source, self._at)
        self._at = found.end() if found else self._at
        return found[0] if found else ""

    def _choice(self, flags: set[str]) -> tuple[str, list[str]]:
        """Up to the end of a group. Each piece comes with its clues, or with None if it is a plain character."""
        branches: list[list[tuple[str, list[str] | None]]] = [[]]
        while self._source[self._at : self._at + 1] not in ("", ")"):
            token, pieces = self._next(_TOKEN), branches[-1]
            if "x" in flags and token == "#":
                self._next(re.compile(".*"))
            elif "x" in flags and token.isspace():
                continue
            elif token == "|":
                branches.append([])
            elif token[0] in "*+?{":
                if token == "{" or not pieces:
                    raise PatternError("a repetition is malformed, or has nothing to repeat")
                pieces[-1] = f"(?:{pieces[-1][0]}){token.replace(' ', '')}", [""]
            elif token.startswith("(?") and token.endswith(")"):
                flags = _changed(flags, token)
            elif token[0] == "(":
                pieces.append(self._group(token, flags))
            else:
                spelt, is_plain = self._single(token, flags)
                pieces.append((f"(?i:{spelt})" if "i" in flags else spelt, None if is_plain else [""]))
        clues = [word for pieces in branches for word in _best_clue(pieces)]
        return "|".join("".join(spelt for spelt, _ in pieces) for pieces in branches), clues if all(clues) else [""]

    def _group(self, opening: str, flags: set[str]) -> tuple[str, list[str]]:
        if opening[-1] in "=!":
            raise PatternError("look-around, including look-ahead and look-behind, is not supported")
        spelt, clues = self._choice(_changed(flags, opening) if opening.endswith(":") else flags)
        if not self._next(_TOKEN):
            raise PatternError("unclosed group")
        return f"(?:{spelt})", clues

    def _single(self, token: str, flags: set[str]) -> tuple[str, bool]:
        """With whether it is a plain character."""
        if token == ".":
            return _ANY if "s" in flags else rf"[^\r\n{_UNDECODED}]", False
        if token == "[":
            return self._set(), False
        if token in _PLACES:
            return _PLACES[token], False
        members, is_negated = _members(token)
        return _spelt([members], is_negated=is_negated) if members else re.escape(_character(token)), not members

    def _set(self) -> str:
        """After its opening bracket. Sets nest, and can be intersected (&&), subtracted (--) or contrasted (~~)."""
        is_negated = bool(self._next(re.compile(r"\^")))
        members, others = [re.escape(self._next(re.compile(r"\]|-*")))], list[str]()
        left = operator = ""
        while True:
            token = self._next(_MEMBER)
            if token in ("]", "&&", "--", "~~"):
                if token == "]" and not (operator or others):
                    return _spelt(members, is_negated=is_negated)
                right = f"(?:{'|'.join([_spelt(members), *others])})"
                ways = {"&&": f"(?={left}){right}", "--": f"(?!{right}){left}"}
                ways["~~"] = f"(?!{left}){right}|(?!{right}){left}"
                left, operator, members, others = f"(?:{ways.get(operator, right)})", token, [], []
                if token == "]":
                    return f"(?:(?!{left}){_ANY})" if is_negated else left
            elif not token:
                raise PatternError("unclosed character class")
            elif token == "[":
                others.append(self._set())
            else:
                named, is_named_negated = _members(token)
                if is_named_negated:
                    others.append(_spelt([named], is_negated=True))
                else:
                    members.append(named or self._range_from(token))

    def _range_from(self, token: str) -> str:
        """A character of a set, with the end of its range if it starts one."""
        first = re.escape(_character(token))
        if self._next(re.compile(r"-(?![]-]|\Z)")):
            return f"{first}-{re.escape(_character(self._next(_MEMBER)))}"
        return first


def _changed(flags: set[str], token: str) -> set[str]:
    on, _, off = token[2:-1].partition("-")
    if set(on + off) - set("imsxuR"):
        raise PatternError("this flag is not supported")
    return (flags | set(on)) - set(off)


def _best_clue(pieces: list[tuple[str, list[str] | None]]) -> list[str]:
    runs = groupby(pieces, key=lambda piece: piece[1] is None)
    candidates = [["".join(spelt for spelt, _ in run)] for is_plain, run in runs if is_plain]
    candidates += (clues for _, clues in pieces if clues)
    return max(candidates, key=lambda words: min(map(len, words)), default=[""])


def _spelt(members: list[str], *, is_negated: bool = False) -> str:
    inside = "".join(members)
    if is_negated:
        return f"[^{inside}{_UNDECODED}]"
    return f"[{inside}]" if inside else "(?!)"


def _members(token: str) -> tuple[str, bool]:
    """What a named class holds, and whether it is negated. Nothing for any other token."""
    if token.startswith("[:"):
        if not (members := _POSIX.get(token.strip("[:^]"))):
            raise PatternError(f"the class {token} is not supported")
        return members, "^" in token
    if token[:2] in (r"\p", r"\P"):
        return _property(re.sub(r".*[=:]|[{} _-]", "", token[2:]).lower()), token[1] == "P"
    return (token.lower(), token.isupper()) if token.lower() in (r"\d", r"\s", r"\w") else ("", False)


def _character(token: str) -> str:
    if token[0] != "\\" or token in _CONTROLS:
        return _CONTROLS.get(token, token)
    if token[1:2] in ("x", "u", "U"):
        return chr(int(token[2:].strip("{}"), 16))
    if token[1:].isdigit():
        raise PatternError("backreferences are not supported")
    if len(token) != 2 or token[1].isalpha():
        raise PatternError("unrecognized escape sequence")
    return token[1]


@cache
def _property(name: str) -> str:
    category = _CATEGORIES.get(name, name)

    def has_it(point: int) -> bool:
        kind = unicodedata.category(chr(point)).lower()
        if name == "han":
            return bool(_HAN.match(unicodedata.name(chr(point), "")))
        if name in _SCRIPTS:
            return kind[0] in "lmn" and unicodedata.name(chr(point), "").startswith(f"{name.upper()} ")
        return kind.startswith(category) and kind != "cs"

    runs = [list(points) for has, points in groupby(range(0x34000), has_it) if has] if name else []
    if not runs:
        raise PatternError(f"the property {name} is not supported without ripgrep")
    return "".join(rf"\U{run[0]:08x}-\U{run[-1]:08x}" for run in runs)
