"""Keeps one server running, and puts each edit to it: first the old text, then the new."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from treadle.core import threads
from treadle.core.context import Context
from treadle.core.diffs import changed_blocks
from treadle.core.errors import describe
from treadle.core.protocols import Host
from treadle.features.language_servers.client import Client
from treadle.features.language_servers.launching import Launch
from treadle.features.language_servers.ledger import Entry, Ledger, Report, is_rewritten
from treadle.features.language_servers.problems import Problem
from treadle.features.language_servers.watching import Change, Stamps, changes_between, source_text, stamps_for

MOST_OPEN_FILES = 30
CHECK_SECONDS = 300

Texts = dict[Path, str | None]


class ServerHost(NamedTuple):
    """Where a server runs."""

    host: Host
    sandboxed: bool


class _Batch(NamedTuple):
    before: Texts  # of all the files that are to be open
    after: Texts  # of those that were edited


class Checker:
    def __init__(
        self,
        launch: Launch,
        context: Context,
        choose_host: Callable[[], Awaitable[ServerHost | None]],
        under_way: Callable[[], Mapping[Path, str | None]],
        warn: Callable[[str], None],
    ) -> None:
        """`under_way` gives the old text of each file that a call is still writing."""
        self.launch = launch
        self.expects_changes = True
        self.began = 0.0  # when the current check did
        self.last_seconds = 0.0  # that a check took, unless it had to start the server
        self.work: asyncio.Task[None] | None = None
        self._context, self._choose_host, self._under_way, self._warn = context, choose_host, under_way, warn
        self._client: Client | None = None
        self._ledger = Ledger()
        self._open: list[Path] = []  # the least recently edited first
        self._last_edited: list[Path] = []
        self._edits: Texts = {}  # the old texts of those that wait
        self._recorded: dict[Path, list[Problem]] = {}  # what the ledger was last given
        self._stamps: Stamps = {}
        self._failures = 0  # in a row
        self._given_up_on: Launch | None = None

    @property
    def is_working(self) -> bool:
        return self.work is not None and not self.work.done()

    def submit(self, path: Path, before: str | None, companions: Iterable[Path]) -> None:
        """The `companions` are opened too, since the edit may break them."""
        self._edits.setdefault(path, before)
        others = [one for one in self._open if one != path]
        others[:0] = (one for one in companions if one not in self._open and one != path)
        self._open = [*others, path][-MOST_OPEN_FILES:]
        if not self.is_working:
            self.began = time.monotonic()
            self.work = asyncio.create_task(self._work())

    def take_news(self) -> list[Entry]:
        """Nothing while a check is under way."""
        self.catch_up()
        news = [] if self.is_working or not self._client else self._ledger.untold()
        for entry in news:
            entry.state = "told"
        return news

    def catch_up(self) -> None:
        """With what the server has said since its check, and with files that have changed under their errors."""
        if self.is_working or not (client := self._client):
            return
        if client.problems() != self._recorded:
            suspects = self._last_edited if self.expects_changes else self._open
            self._record(client, lambda entry: entry.path in suspects)
        for path in {entry.path for entry in self._ledger.untold()}:
            text = source_text(self._context.host, path)
            if (text or "").split("\n") != self._ledger.lines[path]:
                self.submit(path, text, ())

    def stop(self) -> None:
        if self.work:
            self.work.cancel()
        self._stop_server()

    async def _work(self) -> None:
        while self._edits:
            self.began = time.monotonic()
            batch = self._next_batch()
            while not await self._try(batch):
                pass

    def _next_batch(self) -> _Batch:
        edits, self._edits = self._edits, {}
        host, under_way = self._context.host, self._under_way()
        paths = filter(self._context.may_read, [*self._open, *edits])
        now = {path: under_way[path] if path in under_way else source_text(host, path) for path in paths}
        self._open = [path for path in self._open if now.get(path) is not None]
        after = {path: now[path] for path in edits if path in now}
        return _Batch(now | {path: edits[path] for path in after}, after)

    async def _try(self, batch: _Batch) -> bool:
        """False if it is worth another try, with a new server."""
        try:
            async with asyncio.timeout(CHECK_SECONDS):
                await self._check(batch)
        except Exception as error:  # whatever a server does, it must not end the run
            return self._give_up_after(error)
        self._failures = 0
        return True

    def _give_up_after(self, error: Exception) -> bool:
        server, had_started = self.launch.server, self._client is not None
        self._stop_server()
        self._failures += 1
        is_hung = isinstance(error, TimeoutError)
        if had_started and not is_hung and server.restart_on_crash and self._failures <= server.max_restarts:
            return False
        cause = f"It gave no answer in {CHECK_SECONDS} s." if is_hung else describe(error)
        self._warn(f"The language server {self.launch.name} no longer checks edits. {cause}")
        self._given_up_on, self._failures = self.launch, 0
        return True

    async def _check(self, batch: _Batch) -> None:
        changes = await self._outside_changes()
        changes = {path: change for path, change in changes.items() if path not in batch.after}
        is_new_setup = any(path.suffix.lower() not in self.launch.server.languages for path in changes)
        if is_new_setup or self.launch != (self._client.launch if self._client else self._given_up_on):
            self._stop_server()
            self._given_up_on = None
        if self._given_up_on or not (where := await self._choose_host()):
            self._stop_server()  # the mode that let it run may have ended
            return
        is_cold = self._client is None
        client = self._client or await self._start(where)
        await self._take_stock(client, batch, {} if is_cold else changes, is_cold=is_cold)
        await self._take_edits(client, batch, is_disk_known=not (is_cold or changes))
        if not is_cold:
            self.last_seconds = time.monotonic() - self.began

    async def _outside_changes(self) -> dict[Path, Change]:
        if not (self.expects_changes or self._context.host.is_busy):
            return {}
        self.expects_changes = False
        earlier, self._stamps = self._stamps, await threads.call(stamps_for, self._context.host, self.launch)
        return changes_between(earlier, self._stamps)

    async def _start(self, where: ServerHost) -> Client:
        client = Client(self.launch)
        try:
            await client.start(where.host, sandboxed=where.sandboxed)
        except BaseException:
            client.stop()
            raise
        self._client = client
        return client

    async def _take_stock(
        self, client: Client, batch: _Batch, changes: Mapping[Path, Change], *, is_cold: bool
    ) -> None:
        """Learn what was wrong before the edits."""
        if client.failure:
            raise client.failure
        client.announce(changes)
        texts = dict.fromkeys(client.open_paths) | batch.before
        shown = [path for path, text in texts.items() if client.show(path, text)]
        if shown or changes:
            await client.settle()
            self._record(client, lambda _: False, self.launch.known.disk_sources if is_cold else ())

    async def _take_edits(self, client: Client, batch: _Batch, *, is_disk_known: bool) -> None:
        client.announce({path: Change.between(batch.before[path], text) for path, text in batch.after.items()})
        for path, text in batch.after.items():
            client.show(path, text)
            client.save(path)
            self._restamp(path)
        self._last_edited = list(batch.after)
        await client.settle()

        def is_blamed(entry: Entry) -> bool:
            """A checker that reads the disk has never seen the old text. The edited lines are all that is sure."""
            if is_disk_known or entry.problem.source not in self.launch.known.disk_sources:
                return True
            if entry.path not in batch.after:
                return False
            old, new = ((texts[entry.path] or "").split("\n") for texts in batch)
            return is_rewritten(entry.problem.line, changed_blocks(old, new))

        self._record(client, is_blamed)

    def _restamp(self, path: Path) -> None:
        self._stamps.pop(path, None)
        if info := self._context.host.stat(path):
            self._stamps[path] = info.st_mtime_ns, info.st_size

    def _record(self, client: Client, is_blamed: Callable[[Entry], bool], left_out: Sequence[str] = ()) -> None:
        self._recorded = client.problems()
        reports = {}
        for path, problems in self._recorded.items():
            if not self._may_report_on(path):
                continue
            if (text := client.text_of(path) or source_text(self._context.host, path)) is not None:
                reports[path] = Report(text.split("\n"), [one for one in problems if one.source not in left_out])
        self._ledger.update(reports, is_blamed)

    def _may_report_on(self, path: Path) -> bool:
        is_ours = path in self._open or path.is_relative_to(self.launch.root)
        is_source = path.suffix.lower() in self.launch.server.languages
        return is_ours and is_source and ".." not in path.parts and self._context.may_read(path)

    def _stop_server(self) -> None:
        if self._client:
            self._client.stop()
        self._client = None
