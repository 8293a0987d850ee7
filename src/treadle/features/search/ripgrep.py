"""Runs ripgrep, or its stand-in, within bounds, and orders and pages the files that it finds."""

import asyncio
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from treadle.core.context import Context
from treadle.core.errors import ToolError
from treadle.core.protocols import Host

SECONDS = 60
LONGEST_LINE = 64_000_000

# The stand-in's two ways to say that it has given up on a pattern that backtracks: see host/grep/program.py.
_STUCK_IN_FILE = re.compile(rb"\./([^\0]*)\0")
_STUCK_IN_IGNORE_FILE = 3
_NARROW = "Narrow it with a path or a more exact pattern."
_ADVICE = {
    "file type": "Use glob instead of type.",
    "not supported": "Use a simpler pattern.",
    "": "Escape ( [ { with a backslash to match them.",
}
_BORROWED = re.compile(
    r"(^|/)(node_modules|vendor|third_party|dist|build|site-packages|\.[^/]+)/|\.(min\.\w+|lock|map)$|-lock\.\w+$"
)
_TESTS = re.compile(r"(^|/)(tests?|specs?|__tests__|fixtures|testdata)/|(^|/)test_|[._](test|spec)\.\w+$")


async def ripgrep(
    context: Context,
    folder: Path,
    arguments: Sequence[str],
    take: Callable[[bytes], None],
    *,
    separator: bytes = b"\n",
    is_wanted: Callable[[str], bool] = bool,
) -> None:
    """Give each line of its output to `take`. A pattern that is too slow matters only in a file that `is_wanted`."""
    host, output = context.host, _Output(take, separator, is_wanted)
    argv = [*host.ripgrep(), *_walking_flags(host, folder), *arguments]
    # Outside the sandbox, a user's background command could swap a folder for a link to another user's files.
    sandboxed = context.identity is not None and await context.prepare_sandbox() == "on"
    env = host.sandbox_env if sandboxed else host.env
    sinks = {1: output.add_lines, 2: output.add_errors}
    process = await host.spawn(argv, cwd=folder, env=env, outputs=sinks, sandboxed=sandboxed)
    output.stop = process.stop
    try:
        async with asyncio.timeout(SECONDS):
            code = await process.wait()
    except TimeoutError:
        raise ToolError(f"The search took over {SECONDS} s. {_NARROW}") from None
    finally:
        if process.has_writers:
            process.stop()
    output.check(code)


def _walking_flags(host: Host, folder: Path) -> list[str]:
    flags = ["--no-config", "--no-messages", "--no-mmap", "--hidden", "--glob=!.git"]
    if not any(host.stat(parent / ".git") for parent in (folder, *folder.parents)):
        # With no repository, the project's own .gitignore still counts, but not one above the project.
        flags += ["--no-require-git", "--no-ignore-parent"]
        if host.root in folder.parents and host.stat(host.root / ".gitignore"):
            flags.append(f"--ignore-file={host.root / '.gitignore'}")
    return flags


class _Output:
    """Passes on whole lines, and stops the search as soon as it has failed."""

    def __init__(self, take: Callable[[bytes], None], separator: bytes, is_wanted: Callable[[str], bool]) -> None:
        self.stop: Callable[[], None] = lambda: None
        self._take, self._separator, self._is_wanted = take, separator, is_wanted
        self._line, self._errors = bytearray(), bytearray()
        self._has_lines = False

    def add_lines(self, chunk: bytes) -> None:
        if len(self._line) > LONGEST_LINE:
            self.stop()
            return
        *ended, rest = chunk.split(self._separator)
        for piece in ended:
            self._take(bytes(self._line) + piece)
            self._line.clear()
            self._has_lines = True
        self._line += rest

    def add_errors(self, chunk: bytes) -> None:
        self._errors += chunk
        if self._stuck_file():
            self.stop()

    def check(self, exit_code: int) -> None:
        if len(self._line) > LONGEST_LINE:
            raise ToolError(f"A matching line is over {LONGEST_LINE // 10**6} MB long. {_NARROW}")
        if name := self._stuck_file():
            advice = "Leave that file out with glob, or use a pattern with no repetition inside or beside another."
            raise _too_slow(f"The pattern takes too long to match in {name}. {advice}")
        if exit_code == _STUCK_IN_IGNORE_FILE:
            raise _too_slow("A pattern in an ignore file, such as .gitignore, takes too long to match.")
        if exit_code > 1 and self._errors and not self._has_lines:
            fault = self._errors[:1000].decode(errors="replace").strip().partition("\n\n")[0]  # the rest advises flags
            raise ToolError(f"{fault}\n{next(advice for sign, advice in _ADVICE.items() if sign in fault)}")

    def _stuck_file(self) -> str:
        names = map(os.fsdecode, _STUCK_IN_FILE.findall(bytes(self._errors)))
        return next(filter(self._is_wanted, names), "")


def _too_slow(fault: str) -> ToolError:
    from treadle.core.extras import lacking

    return ToolError(f"{fault}\n{lacking('search', 'Such a pattern')}")


def prefix_for(folder: Path, host: Host) -> str:
    """What to put before a name under `folder`, so that the other tools find it."""
    if folder == host.root:
        return ""
    return f"{folder.relative_to(host.root) if folder.is_relative_to(host.root) else folder}".rstrip("/") + "/"


def readable(names: Sequence[str], folder: Path, context: Context) -> list[str]:
    return [name for name in names if context.may_read(f"{str(folder).rstrip('/')}/{name}")]


def distance(name: str) -> int:
    """0 for the project's own source, 1 for its tests, 2 for borrowed or generated files."""
    if _BORROWED.search(name):
        return 2
    return 1 if _TESTS.search(name) else 0


def paged(rows: Sequence[str], offset: int, limit: int, noun: str) -> str:
    part = list(rows[offset : offset + limit])
    if offset or len(part) < len(rows):
        more = f" For more, pass offset={offset + len(part)}." if offset + len(part) < len(rows) else ""
        part.append(f"[{len(part)} of {len(rows)} {noun}.{more}]")
    return "\n".join(part)
