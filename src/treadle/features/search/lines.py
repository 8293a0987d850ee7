"""Reads ripgrep's output a line at a time, keeping only a window of each."""

import os
import re
from collections import Counter, defaultdict
from typing import NamedTuple

from treadle.core.encoding import decode

LINE_WIDTH = 300

FLAGS = ("--null", "--with-filename", "--line-number", "--column", "--no-heading", "--no-context-separator")
_HEAD = re.compile(rb"\./([^\0]+)\0(\d+)(?::(\d+):|[:-])")


class Row(NamedTuple):
    is_match: bool
    text: str


class Rows:
    """Keeps the first `most` matching lines of each file, with their context, and counts them all."""

    def __init__(self, prefix: str, most: int) -> None:
        self.by_file: dict[str, list[Row]] = defaultdict(list)
        self.counts: Counter[str] = Counter()
        self._prefix, self._most = prefix, most
        self._name_so_far = b""  # a name can hold a line break

    def add(self, line: bytes) -> None:
        if not line.startswith(b"./"):
            line = self._name_so_far + line
        self._name_so_far = b"" if b"\0" in line else line + b"\n"
        if not (head := _HEAD.match(line)):
            return
        name, number, is_match = os.fsdecode(head[1]), int(head[2]), head[0].endswith(b":")
        self.counts[name] += is_match
        if self._most and self.counts[name] <= self._most:
            mark = ":" if is_match else "-"
            text = _window(line[head.end() :].removesuffix(b"\r"), number, int(head[3] or 1) - 1)
            self.by_file[name].append(Row(is_match, f"{self._prefix}{name}{mark}{number}{mark}{text}"))


def _window(raw: bytes, number: int, match_offset: int) -> str:
    line = decode(raw)
    if len(line) <= LINE_WIDTH:
        return line
    start = max(len(decode(raw[:match_offset])) - LINE_WIDTH // 3, 0)
    more = f"For more, Read with offset={number}, limit=1, column={start + 1}."
    return f"{'…' if start else ''}{line[start : start + LINE_WIDTH]}… [The line has {len(line)} characters. {more}]"
