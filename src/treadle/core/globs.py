"""Globs as people write them in tools' arguments and in rule files."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Protocol

from treadle.core.errors import ToolError

WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
OPEN, OR, CLOSE = "(?:", "|", ")"

_STARS = (WILDCARDS["**/"], WILDCARDS["**"], WILDCARDS["*"])
_MOST_STARS, _MOST_CHOICES = 4, 8  # for a regular expression, whose worst time is a power of each


class Matcher(Protocol):
    def fullmatch(self, path: str, /) -> object:
        """True in a condition if the whole path fits."""


@lru_cache(maxsize=1024)
def glob_matcher(pattern: str) -> Matcher:
    """A pattern with no slash matches at any depth, as in .gitignore."""
    parts = [] if "/" in pattern else [WILDCARDS["**/"]]
    depth = 0  # of braces
    for token in re.findall(r"\*\*/?|\[[^\]]{1,255}+\]|\\?.", pattern.removeprefix("./").lstrip("/"), re.DOTALL):
        if token == "{" or (depth and token in ",}"):
            depth += (token == "{") - (token == "}")
            parts.append({"{": OPEN, ",": OR, "}": CLOSE}[token])
        elif len(token) > 2 and token[0] == "[":  # or the name itself, as in app/[id]/page.tsx
            members = re.sub(r"[\\\[&|~]|(?<=-)-|-(?=-)", r"\\\g<0>", token[1:-1])
            members = re.sub("^!", "^", members) if members[1:] else re.escape(token[1])  # [!] negates nothing
            parts += [OPEN, f"[{members}]", OR, re.escape(token), CLOSE]
        else:
            parts.append(WILDCARDS.get(token) or re.escape(token[-1]))
    try:
        return matcher_of(parts)
    except (re.error, RecursionError):
        raise ToolError(f"{pattern} is not a glob. Check its braces and brackets, as in src/**/*.{{c,h}}.") from None


def matcher_of(parts: Sequence[str], *, ignoring_case: bool = False) -> Matcher:
    """Each part is a star, a mark of a choice, or a regular expression that can end in only one place."""
    flags = re.DOTALL | (re.IGNORECASE if ignoring_case else re.NOFLAG)
    whole = re.compile("".join(parts), flags)
    is_simple = sum(part in _STARS for part in parts) <= _MOST_STARS and parts.count(OPEN) <= _MOST_CHOICES
    return whole if is_simple else _StepwiseMatcher(parts, flags)


class _StepwiseMatcher:
    """Follows all the ways through a glob at once, so that `*a*a*a*a*a*b` cannot take years."""

    def __init__(self, parts: Sequence[str], flags: re.RegexFlag) -> None:
        self._parts = parts
        self._fixed = {part: re.compile(part, flags) for part in parts if part not in (*_STARS, OPEN, OR, CLOSE)}

    def fullmatch(self, path: str, /) -> bool:
        reached = {0}
        choices: list[tuple[set[int], set[int]]] = []  # where each that is open began, and where it can end so far
        for part in self._parts:
            if part == OPEN:
                choices.append((reached, set()))
            elif part == OR:
                choices[-1][1].update(reached)
                reached = choices[-1][0]
            elif part == CLOSE:
                reached = reached | choices.pop()[1]
            elif reached:
                reached = set(self._ends(part, path, reached))
        return len(path) in reached

    def _ends(self, part: str, path: str, starts: set[int]) -> Iterator[int]:
        if fixed := self._fixed.get(part):
            yield from (found.end() for start in starts if (found := fixed.match(path, start)))
            return
        is_open = False
        for end in range(min(starts), len(path) + 1):
            follows_slash = path[end - 1 : end] == "/"
            is_open = end in starts or (is_open and not (follows_slash and part == WILDCARDS["*"]))
            if end in starts or (is_open and (follows_slash or part != WILDCARDS["**/"])):
                yield end
