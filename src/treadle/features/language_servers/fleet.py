"""All of a session's language servers, how long the model waits for them, and what it is told."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from treadle.core.context import Context
from treadle.core.errors import ToolError
from treadle.core.paths import shown
from treadle.core.protocols import Host
from treadle.core.text import count, escape_note_tags, harmless, one_line
from treadle.features.language_servers.checker import Checker, ServerHost, Texts
from treadle.features.language_servers.launching import Launch, Launcher
from treadle.features.language_servers.ledger import Entry
from treadle.features.language_servers.watching import source_text

FINISH_SECONDS = 20
MOST_SERVERS = 6
MOST_TOLD = 10

_LONGEST_TOLD = 300
_LONGEST_SHOWN = 100
_NO_SANDBOX = "Language servers run the project's code, and no sandbox can start, so they do not check edits."


class SealedHost(Host, Protocol):
    async def prepare(self) -> bool:
        """Get its sandbox ready. False if none can start."""


class Fleet:
    def __init__(self, launcher: Launcher, sealed: SealedHost, wait_seconds: float) -> None:
        self._launcher, self._sealed, self._wait_seconds = launcher, sealed, wait_seconds
        self._checkers: dict[tuple[str, Path], Checker] = {}  # the least recently used first
        self._under_way: dict[str, dict[Path, tuple[Launch, str | None]]] = {}  # by call, with each file's old text
        self._warnings: dict[str, bool] = {}  # whether each has been given
        self._headlines: list[str] = []  # of what the model has been told, and the user has not

    def remember(self, call_id: str, path: Path) -> None:
        """The file as it is, before the call changes it."""
        with suppress(OSError, ToolError):  # the edit itself will say what is wrong with its folder
            if launch := self._launcher.launch_for(path, self._warn):
                self._under_way.setdefault(call_id, {})[path] = launch, source_text(self._launcher.host, path)

    def forget(self, call_id: str) -> None:
        if self._under_way.pop(call_id, None):  # it was cut short
            self.expect_changes()

    def expect_changes(self) -> None:
        """Files may be changed by something other than an edit."""
        for checker in self._checkers.values():
            checker.expects_changes = True

    def check(self, call_id: str, lately_read: Sequence[Path], context: Context) -> bool:
        """Start on the files that the call has changed. False if it had no file that a server takes."""
        files = self._under_way.pop(call_id, {})
        for path, (launch, before) in files.items():
            if context.may_read(path) and source_text(context.host, path) != before:
                near = [one for one in lately_read if one.is_relative_to(launch.root)]
                companions = [one for one in near if one.suffix.lower() in launch.server.languages]
                self._checker(launch, context).submit(path, before, companions)
        return bool(files)

    async def wait_briefly(self) -> None:
        """Wait for the checks under way, but not for a server that is known to take longer."""
        prompt = [checker for checker in self._checkers.values() if checker.last_seconds <= self._wait_seconds]
        await _wait_for(prompt, self._wait_seconds)

    async def wait_for_the_rest(self) -> None:
        checkers, seconds = list(self._checkers.values()), max(FINISH_SECONDS, self._wait_seconds)
        await _wait_for(checkers, seconds)
        for checker in checkers:
            checker.catch_up()
        await _wait_for(checkers, seconds)

    def news(self, context: Context) -> str:
        """The new errors, in words for the model."""
        rows: list[str] = []
        for checker in self._checkers.values():
            if entries := checker.take_news():
                name, errors = checker.launch.name, _distinct(entries)
                rows += [f"New errors since your edits, from {name}:", *_rows(errors, context)]
                self._headlines.append(_headline(name, errors, context))
        return "\n".join(rows)

    def tell_user(self, context: Context) -> None:
        """Warn of new errors, and of servers that have failed."""
        while self._headlines:
            context.warn(self._headlines.pop(0), routine=True)
        for warning in (warning for warning, is_given in self._warnings.items() if not is_given):
            context.warn(warning)
        self._warnings = dict.fromkeys(self._warnings, True)

    async def close(self) -> None:
        for checker in self._checkers.values():
            checker.stop()
        await asyncio.gather(*(one.work for one in self._checkers.values() if one.work), return_exceptions=True)
        await self._sealed.close()

    def _checker(self, launch: Launch, context: Context) -> Checker:
        key = launch.name, launch.root
        checker = self._checkers.pop(key, None)
        checker = checker or Checker(launch, context, lambda: self._choose_host(context), self._old_texts, self._warn)
        checker.launch = launch
        if len(self._checkers) == MOST_SERVERS:
            self._checkers.pop(next(iter(self._checkers))).stop()
        self._checkers[key] = checker
        return checker

    def _warn(self, text: str) -> None:
        """Once, and later: a check may fail between runs."""
        self._warnings.setdefault(text, False)

    def _old_texts(self) -> Texts:
        return {path: before for files in self._under_way.values() for path, (_, before) in files.items()}

    async def _choose_host(self, context: Context) -> ServerHost | None:
        if await self._sealed.prepare():
            return ServerHost(self._sealed, sandboxed=True)
        if context.mode == "bypassPermissions":
            return ServerHost(context.host, sandboxed=False)
        self._warn(_NO_SANDBOX)
        return None


async def _wait_for(checkers: Sequence[Checker], seconds: float) -> None:
    """The time counts from the start of a check, so a server that hangs is waited for only once."""
    for checker in checkers:
        if checker.work and checker.is_working:
            await asyncio.wait([checker.work], timeout=max(checker.began + seconds - time.monotonic(), 0))


def _distinct(entries: Sequence[Entry]) -> list[Entry]:
    """In order. Two checkers in one server may each have their own words for an error."""
    distinct = {(one.path, *one.problem[:2], one.problem.code or one.problem.message): one for one in entries}
    return [distinct[key] for key in sorted(distinct)]


def _headline(name: str, errors: Sequence[Entry], context: Context) -> str:
    first = one_line(_row(errors[0], context), _LONGEST_SHOWN)
    if errors[1:]:
        return f"{len(errors):,} new errors from {name}, such as {first}"
    return f"A new error from {name}: {first}"


def _row(entry: Entry, context: Context) -> str:
    problem = entry.problem
    place = f"{shown(context.host, entry.path)}:{problem.line + 1}:{problem.column_in(entry.line_text)}"
    message = "; ".join(line.strip() for line in context.redact(problem.message).splitlines() if line.strip())
    return f"{place}: {one_line(message, _LONGEST_TOLD)}"


def _rows(errors: Sequence[Entry], context: Context) -> Iterator[str]:
    for entry in errors[:MOST_TOLD]:
        code = f" [{one_line(entry.problem.code, 60)}]" if entry.problem.code else ""
        yield escape_note_tags(harmless(_row(entry, context) + code))
    if rest := errors[MOST_TOLD:]:
        yield f"And {len(rest):,} more, in {count(len({entry.path for entry in rest}), 'file')}."
