"""When a check runs, and what comes of it: the agent finishes, goes back to work, or is stopped."""

import os
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from treadle.core import threads
from treadle.core.context import Context
from treadle.core.effects import is_within
from treadle.core.events import Checked, LoggedEvent, Replied, UserSaid, WeakerTest
from treadle.core.text import some
from treadle.features.verify import VerifySettings
from treadle.features.verify.choosing import Check, Choice
from treadle.features.verify.naming import may_hold_tests
from treadle.features.verify.task import (
    Task,
    changed_in,
    changes_files,
    may_change_files,
    since,
    task_in,
    what_the_agent_ran,
)

if TYPE_CHECKING:
    from treadle.features.verify.running import Outcome

UNTIL_TRIES = 20  # unless the user has set a cap of their own
UNTIL_IDLE_TRIES = 10  # in a row, with no call between them


class CheckSetup(Struct, frozen=True, kw_only=True):
    settings: VerifySettings
    choice: Choice
    until: str
    has_cap: bool
    attended: bool
    content: Callable[[str], bytes] | None  # of a file's version; None without checkpoints
    other_folders: Sequence[str]
    record: Callable[[Checked], Checked]


class Checking:
    def __init__(self, setup: CheckSetup) -> None:
        self._setup, self._settings = setup, setup.settings
        self._is_change = changes_files if setup.content else may_change_files
        self._baseline: tuple[LoggedEvent, str, Outcome] | None = None  # with its task's start, and its command
        self.begin_run()

    def begin_run(self) -> None:
        self._latest: dict[str, Checked] = {}  # by the command
        self._tries: dict[str, int] = {}
        self._idle_tries = 0

    async def check(self, context: Context) -> None:
        until = self._setup.until
        if context.mode == "plan":
            if until and not self._setup.attended:
                context.stop("check_failed", f"Plan mode only reads, so `{until}` was not run.")
            return
        if until and not await self._passes(Check(until, "until"), context):
            return
        if self._is_due(self._task(context)):
            if not until:
                await self._setup.choice.offer(context)
            if (check := self._setup.choice.check) and check.command != until:
                await self._passes(check, context)

    async def last_word(self, context: Context) -> Sequence[Checked]:
        """A verdict on files that have changed since is none."""
        task, until = self._task(context), self._setup.until
        words = [one for one in self._latest.values() if not self._has_changed_since(one, task)]
        due = [Check(until, "until")] if until else []
        if self._is_due(task):
            check = self._setup.choice.check
            due += [check] if check and check.command != until else []
            if not due:
                return [await self._not_run(Checked("not_run", reason=self._setup.choice.lack), task, context)]
        for check in due:
            if all(word.command != check.command for word in words):
                reason = "Plan mode only reads." if context.mode == "plan" else "The run ended first."
                words.append(await self._not_run(Checked("not_run", *check, reason=reason), task, context))
        return words

    def _task(self, context: Context) -> Task:
        return task_in(context.past, attended=self._setup.attended)

    def _is_due(self, task: Task) -> bool:
        """Somebody who interrupts and asks a question does not want the work taken up again."""
        if not self._settings.enabled or (task.follows_interrupt and not any(map(self._is_change, task.this_run))):
            return False
        if any(one.source != "until" for one in self._latest.values()):  # even if all has been taken back since
            return True
        return task.has_changes if self._setup.content else any(map(self._is_change, task.events))

    def _has_changed_since(self, checked: Checked, task: Task) -> bool:
        return any(map(self._is_change, since(checked, task.this_run)))

    async def _not_run(self, checked: Checked, task: Task, context: Context) -> Checked:
        reason = f"{what_the_agent_ran(task.events)} {checked.reason}".strip()
        return self._setup.record(replace(checked, reason=reason, weaker_tests=await self._weaker(task, context)))

    async def _passes(self, check: Check, context: Context) -> bool:
        """If not, the agent is sent back or the run is stopped."""
        from treadle.features.verify.comparing import note_on, with_flaky

        task, last = self._task(context), self._latest.get(check.command)
        is_unchanged = last is not None and not self._has_changed_since(last, task)
        if last and is_unchanged and last.verdict != "failed":
            return True
        checked, outcome = await self._run(check, task, context)
        if last and is_unchanged and not any(map(may_change_files, since(last, task.this_run))):
            checked = with_flaky(checked, last)
        self._latest[check.command] = checked = self._setup.record(checked)
        if checked.verdict == "not_run" and check.source == "until":
            context.stop("check_failed", f"`{check.command}` could not be run.")
            return False
        if checked.verdict != "failed":
            return True

        self._tries[check.command] = self._tries.get(check.command, 0) + 1
        lately = since(last, task.this_run)
        if why := self._why_give_up(check, lately, is_unchanged=is_unchanged):
            context.stop("check_failed", why)
        else:
            names = f": {some(checked.new_failures, 3)}" if checked.new_failures else "."
            context.warn(f"`{check.command}` fails, so the agent goes back to work{names}")
            context.note(note_on(checked, outcome, context.output_limit))
        return False

    def _why_give_up(self, check: Check, lately: list[LoggedEvent], *, is_unchanged: bool) -> str:
        tries, command = self._tries[check.command], check.command
        if check.source == "until":
            has_acted = any(isinstance(event, Replied) and event.reply.calls for event in lately)
            self._idle_tries = 0 if has_acted else self._idle_tries + 1
            if self._idle_tries >= UNTIL_IDLE_TRIES:
                return f"`{command}` still fails, and the agent has stopped working on it."
            if tries >= UNTIL_TRIES and not self._setup.has_cap:
                return f"`{command}` still fails at try {tries}. A cap such as --max-turns allows more."
            return ""
        if is_unchanged and not any(isinstance(event, UserSaid) for event in lately):
            return f"`{command}` still fails, and the agent has stopped working on it."
        if tries > self._settings.max_retries:
            return f"`{command}` still fails at try {tries}. The setting verify.maxRetries allows more."
        return ""

    async def _run(self, check: Check, task: Task, context: Context) -> "tuple[Checked, Outcome]":
        from treadle.features.verify.comparing import alone, compared, with_doubt
        from treadle.features.verify.running import run_check

        began = time.monotonic()
        now = await run_check(check.command, self._settings.timeout_seconds, context)
        before = None
        if now.exit_code != 0 and not now.fault and check.source != "until":
            mark = len(context.past)
            before = await self._before(check.command, context, strict=now.exit_code is None)
            if changed := changed_in(context.past[mark:], str(context.host.root)):
                # Through a link or an absolute path, the copy may have left what the old code generates.
                context.warn(f"While the copy ran, {some(changed, 3)} changed in the project, so the check runs again.")
                now = await run_check(check.command, self._settings.timeout_seconds, context)
        checked = Checked("passed", *check, now.exit_code, call_id=now.call_id)
        if now.fault:
            checked = replace(checked, verdict="not_run", reason=now.fault)
        elif now.exit_code == 0:
            checked = await threads.call(with_doubt, checked, now)
        else:
            checked = compared(checked, now, before) if before else alone(checked, now)
        weaker, duration_ms = await self._weaker(task, context), round((time.monotonic() - began) * 1000)
        return replace(checked, weaker_tests=weaker, duration_ms=duration_ms), now

    async def _before(self, command: str, context: Context, *, strict: bool) -> "Outcome":
        from treadle.features.verify.running import Outcome, run_before

        task, content = self._task(context), self._setup.content
        if self._baseline and self._baseline[0] is task.start and self._baseline[1] == command:
            return self._baseline[2]
        changes, root = task.changes(), str(context.host.root)
        outside = [one.path for one in changes if not is_within(one.path, root)]
        if not content:
            outcome = Outcome(fault="Checkpoints are off.")
        elif added := [path for path in outside if any(is_within(path, one) for one in self._setup.other_folders)]:
            outcome = Outcome(fault=f"The task has changed {some(added, 3)}, outside the project's folder.")
        else:
            outcome = await run_before(
                command, self._settings.timeout_seconds, changes, content, context, strict=strict
            )
        self._baseline = task.start, command, outcome
        return outcome

    async def _weaker(self, task: Task, context: Context) -> tuple[WeakerTest, ...]:
        root, content = str(context.host.root), self._setup.content
        named = ((os.path.relpath(change.path, root), change) for change in task.changes(agents_only=True))
        files = {name: change for name, change in named if may_hold_tests(name) and context.may_read(change.path)}
        if not (content and any(change.before for change in files.values())):
            return ()
        from treadle.features.verify.weakening import weaker_in_files

        checks = (event for event in task.events if isinstance(event, Checked))
        failed = {name for one in checks for name in (*one.new_failures, *one.old_failures)}
        weaker: tuple[WeakerTest, ...] = await threads.call(weaker_in_files, files, content, failed)
        return weaker
