"""Reads OpenAI's patch format. It forgives any slip that has only one meaning, but never a missing end."""

import os
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from treadle.core.errors import ToolError
from treadle.core.text import one_line

BEGIN, END = "*** Begin Patch", "*** End Patch"
COMMAND = re.compile(r"""(?:cd +(?P<folder>[\w./~+@-]+|'[^']+'|"[^"$`\\]+") *&& *)?apply_?patch(?![\w./-])""")
HEREDOC = re.compile(COMMAND.pattern + r""" *<<-? *(['"]?)(?P<end>\w+)\2""")

_END_OF_FILE = "*** end of file"
_HEADER = re.compile(r"(?i)\*\*\* ?(?:(add|update|delete) file|(move) to):(.*)")
_NUMBERS = re.compile(r"-(\d{1,9})(?:,\d+)? \+\d+(?:,\d+)?(?: @@.*)?")
_WRAPPING = re.compile(r"""(?:`{3,}|~{3,})[\w-]*|(?:apply_?patch *)?<<-? *['"]?\w+['"]?|apply_?patch|[A-Z_]+|""")
_HEADERS = "*** Add File: PATH, *** Update File: PATH or *** Delete File: PATH"
_CUT_OFF = (
    f"The patch does not end with {END}, so it may be cut off, and nothing was changed. "
    "Send it again; if it is long, as several smaller patches."
)


class Row(NamedTuple):
    sign: str  # a space, - or +
    text: str


@dataclass
class Hunk:
    anchors: list[str] = field(default_factory=list)  # lines that lead to it, outermost first
    rows: list[Row] = field(default_factory=list)
    number: int | None = None  # of its first line, which only a unified diff gives
    at_end: bool = False
    final_newline: bool | None = None  # None leaves that as the file has it

    @property
    def old(self) -> list[str]:
        return [row.text for row in self.rows if row.sign != "+"]

    @property
    def changes_something(self) -> bool:
        return any(row.sign != " " for row in self.rows)


@dataclass
class Section:
    """What is done to one file. The content of a new one is a hunk that only adds."""

    action: str  # add, update or delete
    name: str
    move_to: str = ""
    hunks: list[Hunk] = field(default_factory=list)


class Patch(NamedTuple):
    sections: list[Section]

    @property
    def names(self) -> list[str]:
        """Every path that it writes, once."""
        return list(dict.fromkeys(name for one in self.sections for name in (one.name, one.move_to) if name))


def parse(text: str) -> Patch:
    folder, lines = _unwrapped(text.replace("\r\n", "\n").split("\n"))
    sections: list[Section] = []
    bodies: list[list[str]] = []
    for line in lines:
        is_in_hunks = bool(sections) and sections[-1].action == "update"  # where a leading space marks a kept line
        if header := _HEADER.match(line if is_in_hunks else line.lstrip()):
            if not (name := header[3].strip()):
                raise _fault(line, "names no file")
            if header[1]:
                sections.append(Section(header[1].lower(), os.path.join(folder, name)))
                bodies.append([])
            elif is_in_hunks and not sections[-1].move_to:
                sections[-1].move_to = os.path.join(folder, name)
            else:
                raise _fault(line, "must follow *** Update File: PATH")
        elif (line.rstrip() if is_in_hunks else line.strip()) in (BEGIN, END):  # several patches in a row are one
            continue
        elif bodies:
            bodies[-1].append(line)
        elif line.strip():
            raise _fault(line, f"comes before any {_HEADERS}")
    if not sections:
        raise ToolError(f"The patch is empty. Start each file with {_HEADERS}.")
    for section, body in zip(sections, bodies, strict=True):
        _fill(section, _without_last_blanks(body))
    return Patch(sections)


def _unwrapped(lines: list[str]) -> tuple[str, list[str]]:
    """The folder that a heredoc's `cd` names, and the lines inside any heredoc or fence, without the last."""
    folder = heredoc_end = ""
    first, last = 0, len(lines) - 1
    while first < last and ((heredoc := HEREDOC.fullmatch(lines[first].strip())) or _is_wrapping(lines[first])):
        if heredoc:
            folder = (heredoc["folder"] or "").strip("'\"")
            heredoc_end = heredoc["end"]
        first += 1
    while first < last and (_is_wrapping(lines[last]) or lines[last].strip() == heredoc_end):
        last -= 1
    if not lines[first].lstrip().startswith("*** ") or re.match(r"\*\*\* [^:]*\t", lines[first]):
        raise ToolError(f"This is not a patch. Start with {BEGIN}, then {_HEADERS}, and end with {END}.")
    margin = lines[first][: lines[first].index("*")]
    if not all(line.startswith(margin) for line in lines[first : last + 1] if line.strip()):
        margin = ""  # only the first line is padded
    if lines[last].removeprefix(margin).rstrip() != END:
        if any(line.rstrip() == END for line in lines):
            raise _fault(lines[last], f"comes after the last {END}")
        raise ToolError(_CUT_OFF)
    return folder, [line.removeprefix(margin) for line in lines[first:last]]


def _is_wrapping(line: str) -> bool:
    return _WRAPPING.fullmatch(line.strip()) is not None


def _fill(section: Section, body: list[str]) -> None:
    if section.action == "add":
        section.hunks = [_content(body)]
    elif section.action == "update":
        has_unified_names = [line[:4] for line in body[:2]] == ["--- ", "+++ "] and "".join(body[2:3]).startswith("@@")
        section.hunks = _hunks(body[2:] if has_unified_names else body)
        if not section.move_to and not any(hunk.changes_something for hunk in section.hunks):
            raise ToolError(f"The patch has no - or + line for {section.name}, so nothing was changed.")
    elif stray := next((line for line in body if not line.startswith(("-", "@@"))), ""):
        raise _fault(stray, "cannot follow *** Delete File")


def _content(body: list[str]) -> Hunk:
    hunk = Hunk()
    for line in body:
        if line.startswith("\\ No newline"):
            hunk.final_newline = False
        elif line[:1] in ("+", ""):
            hunk.rows.append(Row("+", line[1:]))
        elif line.rstrip().lower() != _END_OF_FILE and (hunk.rows or not line.startswith("@@")):
            raise _fault(line, "lacks the + that each line of a new file starts with")
    return hunk


def _hunks(body: list[str]) -> list[Hunk]:
    hunks, blanks = [Hunk()], 0
    for line in body:
        hunk = hunks[-1]
        if not line:  # context that has lost its space, unless it only sets two hunks apart
            blanks += 1
            continue
        if line.startswith("@@"):
            if hunk.rows:
                hunk = Hunk()
                hunks.append(hunk)
            _read_heading(hunk, line[2:].strip())
        elif line.rstrip().lower() == _END_OF_FILE:
            hunk.at_end = True
        elif line.startswith("\\ No newline") and hunk.rows:
            hunk.at_end = True
            hunk.final_newline = hunk.rows[-1].sign == "-"  # then it was only the old text that lacked one
        elif re.match(r"(?i)\*\*\* \w+ (file|to)\b", line):
            raise _fault(line, f"is none of {_HEADERS}")
        else:
            hunk.rows += [Row(" ", "")] * blanks
            hunk.rows.append(Row(line[0], line[1:]) if line[0] in " -+" else Row(" ", line))
        blanks = 0
    return [hunk for hunk in hunks if hunk.rows]


def _read_heading(hunk: Hunk, text: str) -> None:
    if numbers := _NUMBERS.fullmatch(text):
        hunk.number = int(numbers[1])  # what git puts after the numbers is a guess, and no anchor
    elif anchor := text.removesuffix("@@").strip():
        hunk.anchors.append(anchor)


def _without_last_blanks(lines: list[str]) -> list[str]:
    while lines and not lines[-1]:
        lines.pop()
    return lines


def _fault(line: str, what: str) -> ToolError:
    return ToolError(f"Nothing was changed. In the patch, the line `{one_line(line.strip(), 120)}` {what}.")
