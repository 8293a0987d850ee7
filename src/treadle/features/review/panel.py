"""Runs the reviewers, and then the second pass."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from treadle.core.context import Context
from treadle.core.prompts import sections
from treadle.core.teams import Outcome, Task
from treadle.core.text import some
from treadle.core.window import BYTES_PER_TOKEN
from treadle.features.review.answers import Claims, Judgement, salvaged
from treadle.features.review.changes import FileDiff, label
from treadle.features.review.findings import CATEGORIES, Category, Finding, Places, neighbourhoods
from treadle.features.review.parts import Part, excerpt, redacted, split
from treadle.features.review.report import Dismissed, Gap, Report

LARGEST_PART = 50_000  # bytes. Models read a longer diff less closely.

_PROMPTS = sections(__file__)
_SHARE_OF_WINDOW = 0.25  # the rest is for the code that a reviewer looks up
_TOOLS = ("Read", "Grep", "Glob")
_UNFINISHED = "The review ended before this was done."
_HOPELESS = 6  # failures with no success, after which the other reviewers are not tried


class _HopelessError(Exception):
    pass


class Brief(Struct, frozen=True, kw_only=True):
    """What all of the reviewers are told."""

    description: str  # by the change's author
    focus: str  # by the user
    language: str
    top: str  # the folder that paths start at
    as_data: Callable[[str], str]


class Panel:
    """`run` fills in the report even if it is cancelled. Work counts as a gap until it has been done."""

    def __init__(self, diffs: Sequence[FileDiff], brief: Brief, report: Report, context: Context) -> None:
        diffs = [redacted(diff, context.redact) for diff in diffs]
        self._places, self._brief, self._report, self._context = Places(diffs), brief, report, context
        self._room = min(int(context.window.size * _SHARE_OF_WINDOW * BYTES_PER_TOKEN), LARGEST_PART)
        self.parts = split(diffs, self._room)
        self._tools = [tool.name for tool in context.briefing.tools if tool.name in _TOOLS]
        self._found: list[Finding] = []
        self._undone = {(number, angle): _UNFINISHED for number in range(len(self.parts)) for angle in CATEGORIES}
        self._failures: list[str] = []
        self._has_answers = False
        self._unchecked: dict[Finding, str] = {}
        self._confirmed: list[Finding] = []
        self._settled: set[Finding] = set()

    async def run(self) -> None:
        try:
            await _together(self._review(number, angle) for number, angle in list(self._undone))
            await _together(map(self._check_all, neighbourhoods(self._found)))
        except* _HopelessError:
            self._undone = dict.fromkeys(self._undone, self._failures[-1])
        finally:
            self._sum_up()

    async def _review(self, number: int, angle: Category) -> None:
        name = f"Review: {angle}" + (f" {number + 1}/{len(self.parts)}" if len(self.parts) > 1 else "")
        prompt = "\n\n".join([self._material(self.parts[number]), _PROMPTS[angle]])
        outcome = await self._context.delegate(self._task(prompt, name, "Reviewer", Claims))
        if not (claims := _claims_in(outcome)):
            self._undone[number, angle] = outcome.reason or outcome.status
            self._failures.append(self._undone[number, angle])
            if len(self._failures) >= _HOPELESS and not self._has_answers:
                raise _HopelessError
            return
        self._has_answers = True
        if strays := self._take(claims, angle):
            listed = "\n".join(f"- {label(one.file)}:{one.line} {one.title}" for one in strays)
            again = Task(f"{_PROMPTS['Outside']}\n{listed}", output=Claims, follows=outcome.agent_id)
            known = len(self._found)
            moved = _claims_in(await self._context.delegate(again))
            if moved:
                self._take(moved, angle)
            titles = {one.title for one in self._found[known:]}
            self._report.dismissed += (Dismissed(one, "outside_diff") for one in strays if one.title not in titles)
        del self._undone[number, angle]

    def _take(self, claims: Claims, angle: Category) -> list[Finding]:
        """Returns those that do not lie in the diff."""
        located = [self._places.locate(claim, angle) for claim in claims.findings]
        self._found += (finding for finding, is_inside in located if is_inside)
        return [finding for finding, is_inside in located if not is_inside]

    async def _check_all(self, neighbours: Sequence[Finding]) -> None:
        """In turn, so that a finding can only be the duplicate of one that stands."""
        standing: list[Finding] = []
        for one in neighbours:
            prompt = self._case(one, standing)
            name = f"Check: {label(one.file).rpartition('/')[2]}:{one.line}"
            outcome = await self._context.delegate(self._task(prompt, name, "Checker", Judgement))
            judgement = outcome.output if outcome.status == "done" else None
            if judgement and (judgement.verdict == "refuted" or (judgement.verdict == "duplicate" and standing)):
                self._report.dismissed.append(Dismissed(one, judgement.verdict, judgement.reason.strip()))
                self._settled.add(one)
                continue
            standing.append(one)
            if judgement:
                self._confirmed.append(replace(one, verified=True))
                self._settled.add(one)
            else:
                self._unchecked[one] = outcome.reason or outcome.status

    def _sum_up(self) -> None:
        report = self._report
        doubtful = [one for group in neighbourhoods(self._found) for one in group if one not in self._settled]
        report.findings = self._places.fingerprinted([*self._confirmed, *doubtful])
        report.dismissed.sort(key=lambda one: one.finding.rank)
        missed: dict[tuple[Any, str], dict[str, None]] = {}  # the files, by the step and the reason
        for (number, angle), reason in self._undone.items():
            missed.setdefault((angle, reason), {}).update(dict.fromkeys(self.parts[number].paths))
        for one in doubtful:
            missed.setdefault(("second_pass", self._unchecked.get(one, _UNFINISHED)), {})[one.file] = None
        report.gaps = [Gap(step, tuple(files), reason) for (step, reason), files in missed.items()]

    def _task(self, prompt: str, name: str, role: str, output: type) -> Task:
        brief = self._brief
        terms = _PROMPTS["Terms"].format(top=brief.top, language=brief.language)
        focus = f"{_PROMPTS['Focus']}\n{brief.focus}" if brief.focus else ""
        instructions = "\n\n".join(filter(None, [_PROMPTS[role], terms, focus]))
        return Task(prompt, name, instructions=instructions, tools=self._tools, read_only=True, output=output)

    def _material(self, part: Part) -> str:
        """The same for the three angles, and first, so that a provider can cache it."""
        texts = []
        if description := self._brief.description:
            room = self._room // 10
            if len(description) > room:
                description = description[:room] + "\n[The description goes on.]"
            texts += [_PROMPTS["Description"], self._brief.as_data(description)]
        if others := [path for path in self._places.diffs if path not in part.paths]:
            most = self._room // 500
            names = [*map(label, others[:most]), *others[most:]]
            texts += [_PROMPTS["Other files"], self._brief.as_data(some(names, most))]
        return "\n".join([*texts, _PROMPTS["Diff"], self._brief.as_data(part.text.strip("\n"))])

    def _case(self, finding: Finding, standing: Sequence[Finding]) -> str:
        as_data = self._brief.as_data
        texts = [_PROMPTS["Diff"], as_data(excerpt(self._places.diffs[finding.file], finding.line, self._room // 2))]
        if standing:
            texts += [_PROMPTS["Standing"], as_data("\n\n".join(map(_stated, standing)))]
        return "\n".join([*texts, _PROMPTS["Finding"], as_data(_stated(finding))])


def _stated(one: Finding) -> str:
    return f"{label(one.file)}:{one.line} ({one.category}, {one.severity}) {one.title}\n{one.explanation}"


def _claims_in(outcome: Outcome) -> Claims | None:
    if outcome.status == "max_structured_output_retries":
        return salvaged(outcome.text)
    return outcome.output if outcome.status == "done" else None


async def _together(works: Iterable[Coroutine[Any, Any, None]]) -> None:
    async with asyncio.TaskGroup() as group:
        for work in works:
            group.create_task(work)
