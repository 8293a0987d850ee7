"""What a run of a suite comes to. As JSON it is a stored format: add fields with defaults, and remove none."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from treadle.core.messages import Usage

VERSION = 1

Outcome = Literal["passed", "failed", "error", "skipped"]
"""An error says nothing about the agent: the set-up, the provider or the judge broke."""


class Score(Struct, frozen=True):
    criterion: str
    score: int
    reason: str


class Verdict(Struct, frozen=True, omit_defaults=True):
    """On one assertion."""

    assertion: str
    outcome: Outcome
    passed: bool
    detail: str = ""
    judged_by_model: str = ""
    scores: tuple[Score, ...] = ()
    session_id: str = ""  # the judge's
    usage: Usage = Usage()


class Attempt(Struct, frozen=True, kw_only=True):
    outcome: Outcome
    passed: bool = False
    status: str = ""  # how the agent's run ended
    reason: str = ""
    session_id: str = ""
    model: str = ""
    turns: int = 0
    tool_calls: int = 0
    seconds: float = 0
    usage: Usage = Usage()
    cost_usd: float | None = 0.0
    answer: str = ""
    assertions: tuple[Verdict, ...] = ()
    warnings: tuple[str, ...] = ()
    folder: str = ""  # if it was kept

    @property
    def fault(self) -> str:
        """Why it did not pass."""
        failures = (one for one in self.assertions if one.outcome != "passed")
        wrong = [f"{one.assertion}: {one.detail}" for one in failures if one.outcome == self.outcome]
        return "\n".join(filter(None, [*wrong, "" if self.passed else self.reason]))


class Rate(Struct, frozen=True):
    """A share, with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.0%} ({self.low:.0%} to {self.high:.0%})"


class CaseResult(Struct, frozen=True, kw_only=True):
    name: str
    passed: bool
    outcome: Outcome
    reason: str = ""
    tags: tuple[str, ...] = ()
    file: str = ""
    digest: str = ""
    passes: int = 0
    graded: int = 0  # the attempts that passed or failed
    pass_rate: Rate | None = None
    attempts: tuple[Attempt, ...] = ()


class Totals(Struct, frozen=True, kw_only=True):
    passed: int
    failed: int
    errors: int
    skipped: int
    pass_rate: Rate | None
    usage: Usage
    judge_usage: Usage
    seconds: float


Change = Literal["regressed", "worse", "same", "better", "new", "not run", "not graded"]


class Pair(Struct, frozen=True):
    """One case on both sides, each as passes and graded attempts."""

    name: str
    change: Change
    before: tuple[int, int]
    after: tuple[int, int]
    was_edited: bool = False


class Comparison(Struct, frozen=True, kw_only=True):
    """The rates are over the cases that were graded on both sides."""

    before: str
    after: str
    before_rate: Rate | None
    after_rate: Rate | None
    p_value: float
    could_be_chance: bool
    regressed: bool
    cases: tuple[Pair, ...]


class Results(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    treadle_version: str = ""
    started: str = ""
    label: str = ""
    repeat: int = 1
    checks_cases: bool = False  # no agent ran: the first attempt is untouched, and the second is the solution
    stopped: str = ""  # why not every attempt was made
    summary: Totals
    cases: tuple[CaseResult, ...]
    versus: "Results | None" = None
    comparison: Comparison | None = None  # from these to `versus`, or from a baseline to these

    @property
    def sides(self) -> "list[Results]":
        return [self, self.versus] if self.versus else [self]


def verdict(assertion: str, passed: bool, detail: str = "") -> Verdict:
    """The `detail` is kept only for a failure."""
    return Verdict(assertion, "passed" if passed else "failed", passed, "" if passed else detail)


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    """One failure settles it, whatever else broke."""
    order: tuple[Outcome, ...] = ("failed", "error", "skipped", "passed")
    return min(outcomes, key=order.index, default="skipped")
