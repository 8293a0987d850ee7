"""Puts new text in a span's place. Whatever the model did not change keeps its own characters and line end."""

import json
import re
from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

from treadle.core.diffs import changed_blocks, kept_runs, lines_of
from treadle.core.errors import ToolError
from treadle.features.files.matching import Match, find, nearest, with_legend

_LONGEST_OFFER = 300
_LINE_NUMBER = r"(?m)^ *\d+\t"


class Edited(NamedTuple):
    text: str
    places: int
    tolerated: str


def replace_text(text: str, old: str, new: str, *, everywhere: bool = False) -> Edited:
    plain, old, new = (part.replace("\r\n", "\n") for part in (text, old, new))
    if not old:
        raise ToolError(
            "old_string is empty. To add text, give a nearby line as old_string and repeat it in new_string."
        )
    if old == new:
        raise ToolError(
            "old_string and new_string are the same. Put the changed text in new_string. Line endings are kept."
        )
    matches = find(plain, old)
    if not matches:
        raise ToolError(_why_missed(plain, old, new), fault="no_text")
    if len(matches) > 1 and not everywhere:
        raise ToolError(_why_ambiguous(plain, matches))
    return _splice(text, matches, old, new)


def with_endings_of(text: str, content: str) -> str:
    """`content` as a new version of `text`. Lines that it keeps also keep their ends."""
    if "\r\n" not in text or "\r\n" in content:
        return content
    if text.count("\r\n") == text.count("\n"):
        return content.replace("\n", "\r\n")
    return _merge(text, text.replace("\r\n", "\n"), content, split_ending(lines_of(text)[0])[1], str)


def rewritten(real: str, old: str, new: str, newline: str, reindent: Callable[[str], str]) -> str:
    """`real`, which the model took for `old`, after the change from `old` to `new`."""
    return _merge(real, *_respelled(real, old, new), newline, reindent)


def _splice(text: str, matches: list[Match], old: str, new: str) -> Edited:
    # Where each CRLF stands once its CR is gone, to map positions in the plain text back.
    crlfs = [found.start() - n for n, found in enumerate(re.finditer("\r\n", text))]
    breaks = [found.start() for found in re.finditer("\n", text)] if crlfs else []
    parts = []
    position = places = 0
    merged: dict[tuple[str, str], str] = {}  # replace_all meets the same text many times
    for match in matches:
        start, end = (offset + bisect_left(crlfs, offset) for offset in (match.start, match.end))
        if start < position:  # it overlaps the match before
            continue
        line_end = breaks[min(bisect_left(breaks, start), len(breaks) - 1)] if breaks else 0
        newline = "\r\n" if text[line_end - 1 : line_end] == "\r" else "\n"
        real = text[start:end]
        if (real, newline) not in merged:
            merged[real, newline] = rewritten(real, old, new, newline, match.reindent)
        parts += [text[position:start], merged[real, newline]]
        position = end
        places += 1
    return Edited("".join(parts) + text[position:], places, matches[0].tolerated)


def _respelled(real: str, old: str, new: str) -> tuple[str, str]:
    """`old` and `new` with the file's own curly quotes and full-width marks, wherever the model changed nothing."""
    pairs = zip(real.split("\n"), old.split("\n"), strict=True)
    true_old = "\n".join(line.replace(line.strip(), real_line.strip(), 1) for real_line, line in pairs)
    if true_old == old or len(true_old) != len(old):
        return old, new
    runs = kept_runs(old, new)
    if 2 * sum(size for _, _, size in runs) < len(old):  # a rewrite: any likeness is chance
        return true_old, new
    chars = list(new)
    for old_start, new_start, size in runs:
        chars[new_start : new_start + size] = true_old[old_start : old_start + size]
    return true_old, "".join(chars)


def _merge(real: str, old: str, new: str, newline: str, reindent: Callable[[str], str]) -> str:
    """Apply the change from `old` to `new` to `real`, which is `old` with the file's own whitespace."""
    real_lines, old_lines, new_lines = lines_of(real), lines_of(old), lines_of(new)
    real_lines += [""] * (len(old_lines) - len(real_lines))  # a last line of only blanks
    merged, position = [], 0
    for block in changed_blocks(old_lines, new_lines):
        merged += real_lines[position : block.old_start]
        for n, line in enumerate(new_lines[block.new_start : block.new_end], block.old_start):
            body = line.removesuffix("\n")
            real_body, real_ending = split_ending(real_lines[n]) if n < block.old_end else ("", "")
            is_kept = n < block.old_end and body == old_lines[n].removesuffix("\n")
            merged.append(real_body if is_kept else reindent(body))
            merged.append((real_ending or newline) if line.endswith("\n") else "")
        position = block.old_end
    return "".join(merged + real_lines[position:])


def split_ending(line: str) -> tuple[str, str]:
    for ending in ("\r\n", "\n"):
        if line.endswith(ending):
            return line.removesuffix(ending), ending
    return line, ""


def _why_ambiguous(text: str, matches: list[Match]) -> str:
    numbers = [text.count("\n", 0, match.start) + 1 for match in matches[:10]]
    advice = (
        f"old_string matches {len(matches)} places, at lines {', '.join(map(str, numbers))}. Put the line above "
        "the one that you mean in both old_string and new_string, or set replace_all to change every one."
    )
    for number, match in zip(numbers[:4], matches, strict=False):
        line_above = text.rfind("\n", 0, max(text.rfind("\n", 0, match.start), 0)) + 1
        wider = text[line_above : match.end]
        if len(wider) <= _LONGEST_OFFER and text.count(wider) == 1:
            advice += f"\nFor line {number}, old_string can be {json.dumps(wider, ensure_ascii=False)}"
    return advice


def _why_missed(text: str, old: str, new: str) -> str:
    unnumbered = re.sub(_LINE_NUMBER, "", old)
    if unnumbered != old and unnumbered and find(text, unnumbered):
        return "old_string holds the line numbers that Read shows. Leave them out of both strings."
    done = " new_string is already there, so the edit may be done." if len(new.strip()) > 10 and new in text else ""
    if lines := nearest(text, old):
        return f"old_string was not found.{done} Copy it exactly from {with_legend(lines)}"
    return f"old_string was not found, nor anything like it.{done} Read the file, and copy the text from there."
