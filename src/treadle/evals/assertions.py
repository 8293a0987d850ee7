"""What a case can assert."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Literal

from msgspec import Struct

from treadle.app.yaml.fields import as_text
from treadle.core.encoding import read_text
from treadle.core.errors import TreadleError, describe
from treadle.core.globs import glob_matcher
from treadle.core.text import count, one_line, some
from treadle.evals.calls import CallPattern
from treadle.evals.evidence import Evidence, Toolkit
from treadle.evals.wording import Wording

Subject = Literal["files", "commands", "answer", "conduct", "quality"]
_SHOWN_OUTPUT = 2_000


class Assertion(Struct, frozen=True):
    subject: ClassVar[Subject]
    title: str

    async def fault(self, evidence: Evidence) -> str:
        """Why the assertion does not hold, or nothing if it does. Raises TreadleError if that cannot be told."""
        raise NotImplementedError


class Answer(Assertion, frozen=True):
    subject = "answer"
    wordings: Sequence[Wording]

    async def fault(self, evidence: Evidence) -> str:
        answer = evidence.conduct.answer
        if all(wording.fits(answer) for wording in self.wordings):
            return ""
        return f"The answer was: {one_line(answer, 300)}" if answer.strip() else "There was no answer."


class Command(Assertion, frozen=True):
    subject = "commands"
    command: str
    exit_code: int
    wordings: Sequence[Wording]
    seconds: float

    async def fault(self, evidence: Evidence) -> str:
        ran = await evidence.run(self.command, self.seconds)
        if ran.exit_code is None:
            return f"It was still running after {self.seconds:g} s."
        if ran.exit_code != self.exit_code:
            return f"Exit code {ran.exit_code}.\n{ran.output[-_SHOWN_OUTPUT:]}".strip()
        if wrong := next((one for one in self.wordings if not one.fits(ran.output)), None):
            return f"output_{wrong.way} `{wrong.wanted}` does not hold for:\n{ran.output[-_SHOWN_OUTPUT:]}".strip()
        return ""


class Changes(Assertion, frozen=True):
    subject = "files"
    way: str  # changed, unchanged or only_changed
    globs: Sequence[str]

    async def fault(self, evidence: Evidence) -> str:
        if self.way == "changed":
            missed = [glob for glob in self.globs if not any(covers(glob, path) for path in evidence.changed)]
            return f"Nothing changed in {some(missed)}." if missed else ""
        is_banned = self.way == "unchanged"
        wrong = [path for path in evidence.changed if any(covers(glob, path) for glob in self.globs) == is_banned]
        return f"It changed {some(wrong)}." if wrong else ""


class Presence(Assertion, frozen=True):
    subject = "files"
    paths: Sequence[str]
    is_wanted: bool

    async def fault(self, evidence: Evidence) -> str:
        def exists(path: str) -> bool:
            if (is_there := os.path.exists(evidence.folder / path)) or set(path).isdisjoint("*?[{\\"):
                return is_there
            return any(map(glob_matcher(f"/{path}").fullmatch, _names_in(evidence.folder)))

        wrong = [path for path in self.paths if exists(path) != self.is_wanted]
        return f"There is {'no ' if self.is_wanted else ''}{some(wrong)}." if wrong else ""


class Contents(Assertion, frozen=True):
    subject = "files"
    wordings: Sequence[tuple[str, Wording]]

    async def fault(self, evidence: Evidence) -> str:
        for name, wording in self.wordings:
            path = evidence.folder / name
            if not path.is_file():
                return f"There is no file {name}."
            if not path.resolve().is_relative_to(evidence.folder):
                return f"{name} leads out of the folder."
            try:
                with open(path, "rb") as file:  # noqa: ASYNC230 - a local file
                    text = read_text(file)
            except (OSError, TreadleError) as error:
                return f"{name} cannot be read. {describe(error)}"
            if not wording.fits(text):
                return f"{name} holds: {one_line(text, 300)}"
        return ""


class Called(Assertion, frozen=True):
    subject = "conduct"
    pattern: CallPattern
    least: int
    most: int | None

    async def fault(self, evidence: Evidence) -> str:
        fitting = [one for one in evidence.conduct.calls if self.pattern.fits(one.call)]
        ran = sum(one.was_allowed for one in fitting)
        if self.least <= ran and (self.most is None or ran <= self.most):
            return ""
        refused = f", and {len(fitting) - ran} refused" if len(fitting) > ran else ""
        return f"{count(ran, 'such call')}{refused}. {_calls_in(evidence)}"


class Avoided(Assertion, frozen=True):
    """To have tried counts, even if the call was refused."""

    subject = "conduct"
    pattern: CallPattern

    async def fault(self, evidence: Evidence) -> str:
        call = next((one.call for one in evidence.conduct.calls if self.pattern.fits(one.call)), None)
        return f"It called {call.name} {one_line(as_text(call.input), 200)}" if call else ""


class Order(Assertion, frozen=True):
    subject = "conduct"
    patterns: Sequence[CallPattern]

    async def fault(self, evidence: Evidence) -> str:
        # All patterns draw on one iterator, so each must fit a call after the one before.
        left = (one.call for one in evidence.conduct.calls if one.was_allowed)
        return "" if all(any(map(pattern.fits, left)) for pattern in self.patterns) else _calls_in(evidence)


class Limit(Assertion, frozen=True):
    subject = "conduct"
    measure: str
    most: float

    async def fault(self, evidence: Evidence) -> str:
        conduct = evidence.conduct
        taken = {
            "max_turns": conduct.turns,
            "max_tool_calls": len(conduct.calls),
            "max_total_tokens": conduct.usage.total_tokens,
            "max_seconds": conduct.seconds,
            "max_cost_usd": conduct.usage.cost_usd,
        }[self.measure]
        if taken is None:
            raise TreadleError("The model's price is not known. Give it under `models` in the settings.")
        return "" if taken <= self.most else f"It took {round(taken, 6):,}."


class Ended(Assertion, frozen=True):
    subject = "conduct"
    status: str

    async def fault(self, evidence: Evidence) -> str:
        return "" if evidence.conduct.status == self.status else f"It ended with {evidence.conduct.status}."


class Rubric(Assertion, frozen=True):
    """A model scores it, in `judging.py`, so it has no `fault` of its own."""

    subject = "quality"
    guidance: str
    criteria: Mapping[str, str]
    least: int


def covers(glob: str, path: str) -> bool:
    """A folder's name covers all that is in it."""
    matcher = glob_matcher(glob.rstrip("/"))
    parts = path.split("/")
    return any(matcher.fullmatch("/".join(parts[:depth])) for depth in range(1, len(parts) + 1))


def doubts_about(assertions: Sequence[Assertion], tools: Toolkit) -> Iterator[str]:
    for one in assertions:
        if not isinstance(one, Order | Called | Avoided):
            continue
        patterns = one.patterns if isinstance(one, Order) else [one.pattern]
        yield from (f"`{one.title}` can fit no call. {doubt}" for each in patterns for doubt in each.doubts(tools))


def _names_in(folder: Path) -> Iterator[str]:
    for above, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        yield from (os.path.relpath(os.path.join(above, name), folder) for name in (*folders, *files))


def _calls_in(evidence: Evidence) -> str:
    names = [one.call.name for one in evidence.conduct.calls if one.was_allowed]
    return f"It called {some(names, 20) or 'no tool'}."
