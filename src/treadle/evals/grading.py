"""Sets a case up in a fresh folder, and judges what has become of it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

from treadle.core import threads
from treadle.core.errors import TreadleError, describe
from treadle.core.shielding import shielded
from treadle.core.text import well_formed
from treadle.evals import commits, folders
from treadle.evals.assertions import Assertion, Changes, Rubric
from treadle.evals.cases import Case, Commit
from treadle.evals.contenders import Contender
from treadle.evals.evidence import Conduct, Evidence
from treadle.evals.results import Verdict, verdict
from treadle.evals.shell import Shell

Judging = Callable[[Rubric, Case, Evidence], Awaitable[Verdict]]
_SETUP_SECONDS = 1_800


class Workspace:
    """The folder of one attempt."""

    def __init__(self, case: Case, contender: Contender, folder: Path, store: Path | None, later: list[Path]) -> None:
        self.case = case
        self.contender = contender
        self.folder = folder
        self._store = store
        self.hidden_paths = [Path(case.source).resolve(), *later]  # what the agent must not read
        self._before: dict[str, str] | None = None  # the fingerprints after set-up, if an assertion needs them

    async def set_up(self) -> None:
        if self._store:
            await threads.call(commits.check_out, self._store, self.folder)
        await threads.call(folders.write_files, self.folder, self.case.files)
        await self.must_run("setup", self.case.setup)
        if any(isinstance(one, Changes | Rubric) for one in self.case.assertions):
            self._before = await threads.call(folders.fingerprints, self.folder)

    async def must_run(self, key: str, command: str) -> None:
        if not command:
            return
        async with self._shell() as shell:
            ran = await shell.run(command, _SETUP_SECONDS)
        if ran.exit_code != 0:
            how = f"took over {_SETUP_SECONDS} s" if ran.exit_code is None else f"gave exit code {ran.exit_code}"
            raise TreadleError(f"The case's {key} {how}.\n{ran.output[-2_000:]}".strip())

    async def grade(
        self, assertions: Sequence[Assertion], conduct: Conduct, judge: Judging | None = None
    ) -> list[Verdict]:
        """In the order given. Commands run last, after `check_files`, so that the rest see only the agent's work."""

        async def tried(assertion: Assertion, evidence: Evidence) -> Verdict:
            try:
                if judge and isinstance(assertion, Rubric):
                    return await judge(assertion, self.case, evidence)
                fault = await assertion.fault(evidence)
            except (TreadleError, OSError) as error:
                return Verdict(assertion.title, "error", False, well_formed(describe(error)))
            return verdict(assertion.title, not fault, well_formed(fault))

        changed: list[str] = []
        if (before := self._before) is not None:
            after = await threads.call(folders.fingerprints, self.folder)
            changed = sorted({path for path, _ in before.items() ^ after.items()})
        async with self._shell() as shell:
            evidence = Evidence(conduct, self.folder, changed, shell.run)
            early = [None if one.subject == "commands" else await tried(one, evidence) for one in assertions]
            await threads.call(folders.write_files, self.folder, self.case.check_files)
            return [known or await tried(one, evidence) for one, known in zip(assertions, early, strict=True)]

    def _shell(self) -> "aclosing[Shell]":
        return aclosing(Shell(self.contender.checker(self.folder), self.folder))


class Workspaces:
    """Each commit is fetched once, however many attempts start from it."""

    def __init__(self, *, keep: bool = False) -> None:
        self.keeps = keep
        self._stores: dict[tuple[Commit, Path], tuple[Path, asyncio.Future[list[Path]]]] = {}

    @asynccontextmanager
    async def fresh(self, case: Case, contender: Contender) -> AsyncIterator[Workspace]:
        store: Path | None = None
        later: list[Path] = []
        if case.git:
            store, later = await self._store_of(case.git, Path(case.source).resolve())
        workspace = Workspace(case, contender, folders.new_folder(), store, later)
        try:
            yield workspace
        finally:
            if not self.keeps:
                await asyncio.to_thread(folders.discard, workspace.folder)  # which an exit waits for

    async def aclose(self) -> None:
        for store, fetching in self._stores.values():
            fetching.cancel()
            folders.discard(store)

    async def _store_of(self, commit: Commit, suite: Path) -> tuple[Path, list[Path]]:
        if (key := (commit, suite)) not in self._stores:
            store = folders.new_folder()
            self._stores[key] = store, asyncio.ensure_future(threads.call(commits.fetch, commit, suite, store))
        store, fetching = self._stores[key]
        return store, await shielded(fetching)
