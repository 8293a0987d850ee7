"""A git worktree for one subagent: made from the files as they are, and merged back when it is done."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from treadle.app.safety import safety
from treadle.app.safety.confinement import check_added_folders, check_repository, confined
from treadle.app.safety.moved_rules import moved_rules
from treadle.app.teams.wiring import Order, Workplace
from treadle.core import threads
from treadle.core.effects import WritePath, is_within
from treadle.core.errors import TreadleError, describe
from treadle.core.teams import Outcome
from treadle.core.text import some
from treadle.host.git import Git, GitError
from treadle.host.machine import Machine
from treadle.policy.decide import Examined, Standing, judge
from treadle.policy.findings import Finding, Kind
from treadle.policy.rules import Rule

LARGEST_COPIED = 50_000_000  # of a file's changes that are not committed

_OLDEST_GIT = (2, 38)


class Isolation:
    _ours: Git
    _theirs: Git
    _base: str  # the commit that it starts from

    def __init__(self, order: Order, original: Workplace) -> None:
        self._order, self._original = order, original
        name = "treadle-worktree-" + order.started.session_id.replace("/", "-")  # a follow-up finds the same paths
        self._folder = Path(tempfile.gettempdir()).resolve() / name
        self._may_remove = False

    async def enter(self) -> Workplace:
        if self._folder.exists():
            raise TreadleError(f"Its earlier work is left in {self._folder}. Save that and remove it, or start afresh.")
        try:
            await threads.call(self._make)
        except (GitError, OSError) as error:
            raise TreadleError(f"It cannot have a worktree. {describe(error)} Start it without isolation.") from None
        setup, places = self._original.setup, self._original.safe.policy.places
        root = Path(self._moved(str(setup.root)))
        root.mkdir(parents=True, exist_ok=True)
        settings = setup.loaded.settings
        added = replace(settings.permissions, additional_directories=list(places.folders[1:]))
        rules = self._inherit(tuple(rule for rule in self._order.parent.policy.rules if not rule.role))
        loaded = replace(setup.loaded, rules=rules, settings=replace(settings, permissions=added))
        outputs = list(map(Path, setup.plan.outputs[:1]))
        safe = safety(root, loaded, self._order.started.session_id, outputs, setup.redactor, hidden=setup.hidden)
        safe = safe.guarding([self._moved(path) for path in places.protected if self._is_copied(path)])
        if not any(is_within(secret, str(setup.root)) for secret in places.credentials):  # for what git ignores
            readable = (*safe.policy.places.readable, str(setup.root))
            safe = replace(safe, policy=replace(safe.policy, places=replace(safe.policy.places, readable=readable)))
        if setup.authority:
            check_added_folders(root, loaded.settings)
            safe = confined(safe, setup.authority, setup.hidden, self._inherit)
        host = Machine(root, safe.sandbox.plan.env, safe.sandbox)
        return Workplace(replace(setup, root=root, host=host, plan=safe.sandbox.plan), safe, self._inherit)

    async def bring_back(self, outcome: Outcome) -> Outcome:
        """All of its changes or none. Work that is not merged is kept under a ref."""
        self._may_remove = False
        try:
            commit, dropped = await threads.call(self._commit_theirs)
            outcome = replace(outcome, dropped=self._shown(dropped))
            if commit:
                outcome = await self._merged(outcome, commit)
        except (TreadleError, OSError) as error:
            return replace(outcome, status="error", reason=f"{describe(error)} Its work is left in {self._theirs.top}.")
        self._may_remove = True
        return outcome

    async def leave(self) -> None:
        if self._may_remove:
            await threads.call(self._remove)

    def _make(self) -> None:
        host = self._original.setup.host
        self._check_repository()
        ours = self._ours = Git.around(host.root, host.which("git"), host.env)
        if ours.version < _OLDEST_GIT:
            raise GitError("That needs git 2.38 or newer.")
        with ours.staged(self._is_shown) as now:
            self._base = now.commit("The files as a subagent found them", ours.head())
        self._folder.mkdir(0o700)
        self._may_remove = True
        top = self._folder / ours.top.name
        ours.run("worktree", "add", "--force", "--quiet", "--detach", str(top), self._base)
        self._theirs = Git.around(top, ours.program, host.env)

    def _check_repository(self) -> None:
        if self._original.setup.authority:
            check_repository(self._original.setup.root)

    def _commit_theirs(self) -> tuple[str, list[str]]:
        """The commit, unless nothing has changed, and what git would not take into it."""
        self._check_repository()
        with self._theirs.staged() as now:
            commit, dropped = now.commit(self._order.started.label, self._base), now.left_out()
        return commit if self._ours.changed(self._base, commit) else "", dropped

    async def _merged(self, outcome: Outcome, commit: str) -> Outcome:
        if outcome.status == "done":
            async with self._order.parent.outside_sandbox(checkpoint=True):
                merged: Outcome = await threads.call(self._merge, outcome, commit)
            outcome = merged
            if outcome.status == "done" and not outcome.conflicts:
                return outcome
        ref = f"treadle/{commit[:10]}"
        await threads.call(self._ours.run, "update-ref", f"refs/{ref}", commit)
        return replace(outcome, unmerged=ref)

    def _merge(self, outcome: Outcome, commit: str) -> Outcome:
        with self._ours.staged(self._is_shown) as git:
            now = git.commit("The files at the merge", self._base)
            merge = git.merge(now, commit)
            if conflicts := merge.conflicts or git.in_the_way(now, merge.tree):
                return replace(outcome, conflicts=self._shown(conflicts))
            changed = git.changed(now, merge.tree)
            if barred := self._shown(name for name in changed if not self._may_write(git.top / name)):
                return replace(outcome, status="blocked", reason=f"A merge may not change {some(barred)}.")
            try:
                git.move_files(now, merge.tree)
            except GitError as error:
                return replace(outcome, status="error", reason=str(error))
        return replace(outcome, merged=self._shown(changed))

    def _remove(self) -> None:
        with suppress(GitError):
            self._ours.run("worktree", "remove", "--force", "--force", str(self._folder / self._ours.top.name))
        shutil.rmtree(self._folder, ignore_errors=True)

    def _is_shown(self, path: Path) -> bool:
        """What a rule hides must not get into git's objects, where any command could read it."""
        is_large = path.is_file() and path.lstat().st_size > LARGEST_COPIED
        return not is_large and self._order.parent.may_read(path)

    def _may_write(self, path: Path) -> bool:
        """Each edit was judged in the worktree. This is for what a command has slipped in, as through git's index."""
        parent, effect = self._order.parent, WritePath(str(path))
        finding = Finding(parent.policy.places.kind_of(effect), effect=effect)
        verdict = judge(parent.policy, Standing(parent.mode), Examined("Edit", [finding]), finding)
        return verdict.action == "allow" or (verdict.action == "ask" and finding.kind is Kind.EDIT)

    def _shown(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(os.path.relpath(self._ours.top / name, self._original.setup.root) for name in names)

    def _is_copied(self, path: str) -> bool:
        return is_within(path, str(self._ours.top))

    def _moved(self, path: str) -> str:
        return str(self._theirs.top) + path.removeprefix(str(self._ours.top))

    def _inherit(self, rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
        return moved_rules(rules, str(self._ours.top), str(self._theirs.top))
