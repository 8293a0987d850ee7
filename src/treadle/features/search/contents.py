"""Grep: count the matches in every file, rank the files, then fetch lines from the best ones only."""

import os
import re
import stat
from collections.abc import Callable, Sequence
from typing import NamedTuple

from treadle.core.context import Context
from treadle.core.display import Summary
from treadle.core.errors import ToolError
from treadle.core.globs import Matcher, glob_matcher
from treadle.core.paths import judged_path, missing
from treadle.core.text import count
from treadle.core.tool import ToolOutput
from treadle.features.search.inputs import GrepInput
from treadle.features.search.lines import FLAGS, Rows
from treadle.features.search.ripgrep import distance, paged, prefix_for, readable, ripgrep

USUAL_RESULTS = 100
MOST_RESULTS = 1_000

_MOST_CONTEXT = 100
_MOST_FILES_PROBED = 1_000
_KEYWORDS = "def|class|function|func|fn|struct|enum|trait|interface|type|const|let|var|val|module|define"
_DEFINING = rf"\b(?:{_KEYWORDS})\s+(?:\([^)]*\)\s*)?"


class Hit(NamedTuple):
    name: str
    lines: int
    encoding: str  # the flag that finds them


async def find_contents(args: GrepInput, context: Context) -> ToolOutput:
    search = _Search(args, context)
    hits = await search.ranked(await search.hits())
    if not hits:
        advice = "Try a shorter pattern, or -i. Ignored files are searched only if path names them."
        return ToolOutput(f"No matches. {advice}", display=Summary("no matches"))
    limit = min(args.head_limit or USUAL_RESULTS, MOST_RESULTS)
    if args.output_mode == "content":
        text = await search.content(hits, limit)
    else:
        rows = [f"{hit.name}:{hit.lines}" if args.output_mode == "count" else hit.name for hit in hits]
        text = paged([search.prefix + row for row in rows], args.offset, limit, "files")
    total = count(sum(hit.lines for hit in hits), "line")
    return ToolOutput(text, display=Summary(f"{total} in {count(len(hits), 'file')}"))


class _Search:
    def __init__(self, args: GrepInput, context: Context) -> None:
        path = judged_path(context)
        info = context.host.stat(path)
        if info is None:
            raise missing(context.host, path)
        if not (stat.S_ISDIR(info.st_mode) or stat.S_ISREG(info.st_mode)):
            raise ToolError(f"{path} is not a file or folder. Leave path out to search the whole project.")
        self.args, self.context = args, context
        self.folder, self.target = (path, ".") if stat.S_ISDIR(info.st_mode) else (path.parent, path.name)
        self.prefix = prefix_for(self.folder, context.host)
        # Read hides the CR of a CRLF, so a line break in the pattern stands for either ending.
        breaks = re.sub(r"\[(?:\\.|[^\]])*\]|\\.|\n", _either_ending, args.pattern)
        self.pattern, self.multiline = breaks, args.multiline or breaks != args.pattern

    async def hits(self) -> list[Hit]:
        encodings = ["--encoding=auto"]
        if not self.pattern.isascii():  # the same words are other bytes in a legacy encoding
            encodings.append("--encoding=gb18030" if max(self.pattern) > "\u2e7f" else "--encoding=latin1")
        found: dict[str, Hit] = {}
        for encoding in encodings:
            for name, lines in (await self._counts(encoding)).items():
                found.setdefault(name, Hit(name, lines, encoding))
        return [found[name] for name in self._wanted(list(found))]

    async def ranked(self, hits: list[Hit]) -> list[Hit]:
        """Borrowed code last. Before it: definitions, then files named after the pattern, then source before tests."""
        words = [word.lower() for word in re.findall(r"(?<!\\)\w{3,}", self.pattern)]

        def plain_rank(hit: Hit) -> tuple[int, bool, int, str]:
            named = any(word in os.path.basename(hit.name).lower() for word in words)
            return distance(hit.name), not named, -hit.lines, hit.name

        hits.sort(key=plain_rank)
        if len(hits) < 2:
            return hits
        defining: set[bytes] = set()
        names = [hit.name for hit in hits[:_MOST_FILES_PROBED]]
        try:
            pattern = rf"{_DEFINING}(?:{self.pattern})"
            await self._run(["--files-with-matches", "--null"], names, defining.add, pattern, separator=b"\0")
        except ToolError:  # not every pattern can stand inside another
            return hits
        defining = {name.removeprefix(b"./") for name in defining}
        return sorted(hits, key=lambda hit: (distance(hit.name) > 1, os.fsencode(hit.name) not in defining))

    async def content(self, hits: list[Hit], limit: int) -> str:
        chosen, skip = _files_of_page(hits, self.args.offset, limit)
        found = await self._rows(chosen, skip + limit)
        page, matches = [], 0
        room = self.context.output_limit - 200  # which is left for the last line
        for is_match, text in (row for hit in chosen for row in found.by_file[hit.name]):
            if room < len(text) or (is_match and matches == skip + limit):
                break
            matches += is_match
            if matches > skip or not skip:
                page.append(text)
                room -= len(text) + 1
        total, shown = sum(hit.lines for hit in hits), max(matches - skip, 0)
        if shown < total:
            reached = self.args.offset + shown
            more = f" For more, pass offset={reached}." if shown and reached < total else ""
            if not page and reached < total:
                more = " Lines of a binary file are not shown."
            page.append(f"[{shown} of {total} matching lines, in {count(len(hits), 'file')}.{more}]")
        return "\n".join(page)

    async def _counts(self, encoding: str) -> dict[str, int]:
        flags = [encoding, f"--type={self.args.type}"] if self.args.type else [encoding]
        if self.multiline:  # --count would count matches, where pages count lines
            rows = Rows("", most=0)
            await self._run([*flags, *FLAGS], [self.target], rows.add)
            return rows.counts
        lines: list[bytes] = []
        await self._run([*flags, "--count", "--null", "--with-filename"], [self.target], lines.append)
        pairs = re.findall(rb"\./([^\0]+)\0(\d+)", b"\n".join(lines))  # joined, since a name can hold a line break
        return {os.fsdecode(name): int(number) for name, number in pairs}

    async def _rows(self, hits: list[Hit], most: int) -> Rows:
        args, rows = self.args, Rows(self.prefix, most)
        before, after = (min(side or args.around or args.context, _MOST_CONTEXT) for side in (args.before, args.after))
        flags = [*FLAGS, f"--max-count={most}", f"--before-context={before}", f"--after-context={after}"]
        for encoding in {hit.encoding for hit in hits}:
            await self._run([*flags, encoding], [hit.name for hit in hits if hit.encoding == encoding], rows.add)
        return rows

    def _wanted(self, names: list[str]) -> list[str]:
        return readable(self._globbed(names), self.folder, self.context)

    def _globbed(self, names: list[str]) -> list[str]:
        """Matched here, because ripgrep's own --glob overrides the ignore files."""
        whole = self.args.glob.strip()
        if not whole:
            return names
        globs = re.findall(r"(?:\{[^}]*\}|[^\s,])+", whole)
        wanted = [glob for glob in globs if not glob.startswith("!")]
        keep = [glob_matcher(glob) for glob in ([whole, *wanted] if wanted else ["**"])]  # a space may be in a name
        drop = [glob_matcher(glob[1:]) for glob in globs if glob.startswith("!")]

        def matches(name: str, matchers: list[Matcher]) -> bool:
            spellings = (name, self.prefix + name, f"{self.folder}/{name}".lstrip("/"))
            return any(matcher.fullmatch(spelling) for matcher in matchers for spelling in spellings)

        return [name for name in names if matches(name, keep) and not matches(name, drop)]

    async def _run(
        self,
        flags: Sequence[str],
        names: Sequence[str],
        take: Callable[[bytes], None],
        pattern: str = "",
        separator: bytes = b"\n",
    ) -> None:
        switches = {
            "--crlf": True,
            "--ignore-case": self.args.ignore_case,
            "--only-matching": self.args.only_matching,
            "--multiline": self.multiline,
            "--multiline-dotall": self.args.multiline,
        }
        options = [switch for switch, on in switches.items() if on]
        paths = [name if name == "." else f"./{name}" for name in names]  # a bare - would mean standard input
        arguments = [*options, *flags, f"--regexp={pattern or self.pattern}", "--", *paths]
        await ripgrep(
            self.context,
            self.folder,
            arguments,
            take,
            separator=separator,
            is_wanted=lambda name: bool(self._wanted([name])),
        )


def _either_ending(piece: re.Match[str]) -> str:
    return r"(?:\r?\n)" if piece[0] in ("\n", r"\n") else piece[0]


def _files_of_page(hits: list[Hit], offset: int, limit: int) -> tuple[list[Hit], int]:
    """The files that hold the page, and how many lines of the first come before it."""
    chosen: list[Hit] = []
    lines = 0
    for hit in hits:
        if not chosen and offset >= hit.lines:
            offset -= hit.lines
        elif lines < offset + limit:
            chosen.append(hit)
            lines += hit.lines
    return chosen, offset
