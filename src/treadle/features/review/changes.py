"""One file's change as numbered rows, and which files are not for a reviewer."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from treadle.core.diffs import changed_blocks
from treadle.core.encoding import Encoding, detect
from treadle.core.text import harmless

Side = Literal["new", "old"]

_CONTEXT = 3  # as GitHub shows, which takes a comment on no other line
_GENERATED_NAME = (
    r"(^|/)((package-lock|npm-shrinkwrap|packages\.lock)\.json|pnpm-lock\.yaml|go\.sum"
    r"|(uv|poetry|pdm|pixi|Pipfile|yarn|bun|deno|Cargo|Gemfile|composer|flake|Podfile|pubspec|mix)\.lock)$"
    r"|\.(min\.js|min\.css|js\.map|css\.map)$"
)
_GENERATED_MARK = r"(?m)^\W{1,8}(@generated\b|(Code )?[Gg]enerated .*DO NOT EDIT)"
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


class Row(NamedTuple):
    """`line` is 0 for a removed row, unless the file has no other kind."""

    mark: str  # "+", "-" or " "
    line: int
    text: str


class FileDiff(Struct, frozen=True):
    path: str
    remarks: tuple[str, ...]  # such as "new file"
    hunks: tuple[tuple[Row, ...], ...]
    side: Side = "new"  # the version whose lines are numbered


def spelt(path: str) -> str:
    """A name that is not UTF-8, in a form that JSON can hold."""
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def label(path: str) -> str:
    """A name on one line, with nothing hidden in it."""
    return harmless(spelt(path).replace("\n", "\\n"))


def has_generated_name(path: str) -> bool:
    return re.search(_GENERATED_NAME, path) is not None


def says_generated(text: str) -> bool:
    return re.search(_GENERATED_MARK, text[:1000]) is not None


def text_of(data: bytes) -> str | None:
    """None if it is binary. A few NULs do not make it so, or one in a comment would hide a script from review."""
    encoding = detect(data)
    if not encoding and data.count(0) * 100 < len(data) and detect(data.replace(b"\0", b"")) == Encoding():
        encoding = Encoding()
    if not encoding or data.startswith((_LFS_POINTER, b"%PDF-")):
        return None
    return data[len(encoding.bom) :].decode(encoding.name, "replace")


def lines_in(text: str) -> list[str]:
    """Counted as git counts them, and without their endings."""
    return [line.rstrip("\r") for line in text.removesuffix("\n").split("\n")] if text else []


def compare(path: str, before: str, after: str, remarks: Sequence[str] = ()) -> FileDiff:
    old, new = lines_in(before), lines_in(after)
    if old and not new:
        return FileDiff(path, tuple(remarks), (tuple(Row("-", n, text) for n, text in enumerate(old, 1)),), "old")
    return FileDiff(path, tuple(remarks), tuple(_hunks(old, new)))


def _hunks(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[Row, ...]]:
    def rows(mark: str, start: int, end: int) -> list[Row]:
        return [Row(mark, n + 1, new[n]) for n in range(max(start, 0), min(end, len(new)))]

    hunk, reached = list[Row](), 0
    for block in changed_blocks(old, new):
        if hunk and block.new_start - reached > 2 * _CONTEXT:
            yield (*hunk, *rows(" ", reached, reached + _CONTEXT))
            hunk = []
        hunk += rows(" ", reached if hunk else block.new_start - _CONTEXT, block.new_start)
        hunk += (Row("-", 0, text) for text in old[block.old_start : block.old_end])
        hunk += rows("+", block.new_start, block.new_end)
        reached = block.new_end
    if hunk:
        yield (*hunk, *rows(" ", reached, reached + _CONTEXT))
