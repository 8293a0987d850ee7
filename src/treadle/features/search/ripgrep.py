"""Runs ripgrep, or its stand-in, within bounds, and orders and pages the files that it finds."""

import asyncio
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from treadle.core.context import Context
from treadle.core.errors import ToolError
from treadle.core.protocols import Host

SECONDS = 60
LONGEST_LINE = 64_000_000

_STUCK = 3  # how the stand-in exits when a pattern backtracks without end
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
    context: Context, folder: Path, arguments: Sequence[str], take: Callable[[bytes], None], separator: bytes = b"\n"
) -> None:
    """Give each line of its output to `take`."""
    host = context.host
    flags = ["--no-config", "--no-messages", "--no-mmap", "--hidden", "--glob=!.git"]
    if not any(host.stat(parent / ".git") for parent in (folder, *folder.parents)):
        # With no repository, the project's own .gitignore still counts, but not one above the project.
        flags += ["--no-require-git", "--no-ignore-parent"]
        if host.root in folder.parents and host.stat(host.root / ".gitignore"):
            flags.append(f"--ignore-file={host.root / '.gitignore'}")
    pending, err, taken = bytearray(), bytearray(), 0

    def collect(chunk: bytes) -> None:
        nonlocal taken
        if len(pending) > LONGEST_LINE:
            process.stop()
            return
        *ended, rest = chunk.split(separator)
        for piece in ended:
            take(bytes(pending) + piece)
            pending.clear()
        pending.extend(rest)
        taken += len(ended)

    argv = [*host.ripgrep(), *flags, *arguments]
    # Outside the sandbox, a user's background command could swap a folder for a link to another user's files.
    sandboxed = context.identity is not None and await context.prepare_sandbox() == "on"
    env = host.sandbox_env if sandboxed else host.env
    process = await host.spawn(argv, cwd=folder, env=env, outputs={1: collect, 2: err.extend}, sandboxed=sandboxed)
    try:
        async with asyncio.timeout(SECONDS):
            code = await process.wait()
    except TimeoutError:
        raise ToolError(f"The search took over {SECONDS} s. {_NARROW}") from None
    finally:
        if process.has_writers:
            process.stop()
    if len(pending) > LONGEST_LINE:
        raise ToolError(f"A matching line is over {LONGEST_LINE // 10**6} MB long. {_NARROW}")
    if code == _STUCK:
        from treadle.core.extras import lacking

        advice = "Use a simpler one, with no repetition inside or beside another."
        raise ToolError(f"The pattern takes too long to match. {advice}\n{lacking('search', 'Such a pattern')}")
    if code > 1 and err and not taken:
        fault = err[:1000].decode(errors="replace").strip().partition("\n\n")[0]  # the rest advises flags
        raise ToolError(f"{fault}\n{next(advice for sign, advice in _ADVICE.items() if sign in fault)}")


def prefix_for(folder: Path, host: Host) -> str:
    """What to put before a name under `folder`, so that the other tools find it."""
    if folder == host.root:
        return ""
    return f"{folder.relative_to(host.root) if folder.is_relative_to(host.root) else folder}".rstrip("/") + "/"


def readable(names: Sequence[str], folder: Path, context: Context) -> list[str]:
    return [name for name in names if context.may_read(f"{str(folder).rstrip('/')}/{name}")]


def distance(name: str) -> int:
    """0 for the project's own source, 1 for its tests, 2 for borrowed or generated files."""
    return 2 if _BORROWED.search(name) else 1 if _TESTS.search(name) else 0


def paged(rows: Sequence[str], offset: int, limit: int, noun: str) -> str:
    part = list(rows[offset : offset + limit])
    if offset or len(part) < len(rows):
        more = f" For more, pass offset={offset + len(part)}." if offset + len(part) < len(rows) else ""
        part.append(f"[{len(part)} of {len(rows)} {noun}.{more}]")
    return "\n".join(part)
