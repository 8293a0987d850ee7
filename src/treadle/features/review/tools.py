"""Read, Grep and Glob on a version that git holds. They stand in for the usual ones, which see the checkout."""

import os
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Protocol

from msgspec import Struct, field

from treadle.core import threads
from treadle.core.context import Context
from treadle.core.effects import Effect, ReadPath, is_within
from treadle.core.errors import ToolError
from treadle.core.globs import glob_matcher
from treadle.core.prompts import sections
from treadle.core.text import count, suggestion
from treadle.core.tool import UNLISTED, Input, Tool, ToolOutput, about
from treadle.features.review.changes import label, lines_in, text_of

_MOST_RESULTS = 100
_MOST_CONTEXT = 30
_LONGEST_LINE = 2_000


class Version(Protocol):
    """Paths start at `top`. All of it blocks."""

    @property
    def top(self) -> Path: ...

    @property
    def files(self) -> Mapping[str, str]: ...

    def content(self, path: str) -> bytes: ...

    def files_with(self, pattern: str, *, ignore_case: bool) -> list[str]: ...

    def lines_with(self, pattern: str, path: str, *, ignore_case: bool) -> list[int]: ...


class ReadInput(Struct):
    file_path: str
    offset: Annotated[int, about("First line")] = 1
    limit: Annotated[int, about("Number of lines", ge=0)] = 0

    @property
    def path(self) -> str:
        return self.file_path


class GlobInput(Struct):
    pattern: str
    path: str = ""


class GrepInput(GlobInput):
    glob: Annotated[str, about("Only these files, such as *.py")] = ""
    ignore_case: Annotated[bool, about("Ignore case")] = field(default=False, name="-i")
    around: Annotated[int, about("Lines of context", ge=0)] = field(default=0, name="-C")
    output_mode: Annotated[str, UNLISTED] = "content"


class _VersionTool(Tool[Input]):
    def __init__(self, version: Version, *, foreign: bool) -> None:
        self._version, self.foreign = version, foreign
        self.description = sections(__file__)[self.name]

    def effects(self, args: Any, context: Context) -> Sequence[Effect]:
        return [ReadPath(self._whole(args.path))]

    async def run(self, args: Input, context: Context) -> ToolOutput:
        return ToolOutput(await threads.call(self.look, args, context))

    @abstractmethod
    def look(self, args: Input, context: Context) -> str: ...

    def _whole(self, given: str) -> str:
        """No link is followed: one in the checkout is not this version's, and one in git is only its text."""
        if not is_within(path := os.path.normpath(self._version.top / given), str(self._version.top)):
            raise ToolError(f"{given} is not in the repository. Paths start at {self._version.top}.")
        return path

    def _shown(self, paths: Iterable[str], folder: str, pattern: str, context: Context) -> list[str]:
        top, start = self._version.top, self._whole(folder)
        matcher = glob_matcher(pattern.removeprefix(f"{start}/") or "**")
        inside = (path for path in paths if is_within(f"{top}/{path}", start))
        named = (one for one in inside if any(map(matcher.fullmatch, (one, f"{top}/{one}".removeprefix(f"{start}/")))))
        return [path for path in named if context.may_read(top / path)]

    def _lines(self, path: str) -> list[str]:
        if (text := text_of(self._version.content(path))) is None:
            raise ToolError(f"{label(path)} is not text.")
        return lines_in(text)


class Read(_VersionTool[ReadInput]):
    name = "Read"
    input_type = ReadInput

    def look(self, args: ReadInput, context: Context) -> str:
        path = os.path.relpath(self._whole(args.path), self._version.top)
        if path not in self._version.files:
            nearby = self._shown(self._version.files, os.path.dirname(path), "", context)[:2000]
            raise ToolError(f"This version has no file {path}.{suggestion(path, map(label, nearby))} Try Glob.")
        lines, first = self._lines(path), max(args.offset, 1)
        rows: list[str] = []
        room = context.output_limit - 300
        for number, line in enumerate(lines[first - 1 :][: args.limit or None], first):
            row = f"{number}\t{_clipped(line)}"
            room -= len(row) + 1
            if room < 0 and rows:
                break
            rows.append(row)
        if (reached := first + len(rows)) <= len(lines):
            rows.append(f"[It has {count(len(lines), 'line')}. For more, pass offset={reached}.]")
        return "\n".join(rows) or f"[It has {count(len(lines), 'line')}.]"


class Glob(_VersionTool[GlobInput]):
    name = "Glob"
    input_type = GlobInput

    def look(self, args: GlobInput, context: Context) -> str:
        return _listed(self._shown(self._version.files, args.path, args.pattern, context))


class Grep(_VersionTool[GrepInput]):
    name = "Grep"
    input_type = GrepInput

    def look(self, args: GrepInput, context: Context) -> str:
        found = self._version.files_with(args.pattern, ignore_case=args.ignore_case)
        paths = self._shown(found, args.path, args.glob, context)
        if args.output_mode != "content" or not paths:
            return _listed(paths)
        rows: list[str] = []
        left = _MOST_RESULTS
        around = min(args.around, _MOST_CONTEXT)
        for path in paths:
            try:
                lines = self._lines(path)
            except ToolError as error:
                rows.append(f"[{error}]")
                continue
            numbers = self._version.lines_with(args.pattern, path, ignore_case=args.ignore_case)
            wanted = {n for one in numbers[:left] for n in range(one - around, one + around + 1) if 0 < n <= len(lines)}
            rows += (f"{label(path)}:{n}:{_clipped(lines[n - 1])}" for n in sorted(wanted))
            left -= len(numbers)
            if left <= 0:
                rows.append(f"[The first {_MOST_RESULTS} matches, of those in {count(len(paths), 'file')}.]")
                break
        return "\n".join(rows)


def tools_on(version: Version, *, foreign: bool) -> list[Tool[Any]]:
    return [kind(version, foreign=foreign) for kind in (Read, Grep, Glob)]


def _listed(paths: Sequence[str]) -> str:
    rows = [label(path) for path in paths[:_MOST_RESULTS]]
    if len(paths) > _MOST_RESULTS:
        rows.append(f"[{_MOST_RESULTS} of {len(paths):,} files. Narrow the pattern.]")
    return "\n".join(rows) or "No matches."


def _clipped(line: str) -> str:
    more = len(line) - _LONGEST_LINE
    return f"{line[:_LONGEST_LINE]}… [{more:,} more characters]" if more > 0 else line
