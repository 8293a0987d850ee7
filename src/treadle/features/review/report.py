"""What a review comes to, and its form in JSON."""

from typing import Literal

import msgspec
from msgspec import Struct, field

from treadle.core.messages import Json
from treadle.features.review.changes import spelt
from treadle.features.review.findings import Finding
from treadle.features.review.request import SEVERITIES

FORMAT = 1

Why = Literal["hidden", "too_large", "unreadable", "excluded", "binary", "generated", "submodule", "same_text"]
REASONS: dict[Why, str] = {
    "hidden": "Hidden by a permission rule",
    "too_large": "Too large to review",
    "unreadable": "Not readable as text",
    "excluded": "Excluded",
    "binary": "Binary",
    "generated": "Generated",
    "submodule": "Another repository",
    "same_text": "Changed only in line endings or encoding",
}
UNCOVERED: tuple[Why, ...] = ("hidden", "too_large", "unreadable")  # these may hold code that nobody has read


class Target(Struct, frozen=True):
    kind: Literal["working_tree", "staged", "commit", "range", "pull_request"]
    name: str
    base: str  # a commit, or empty before the first
    head: str = ""  # empty for what is not committed


class LeftOut(Struct, frozen=True):
    file: str
    reason: Why


class Dismissed(Struct, frozen=True):
    finding: Finding
    verdict: Literal["refuted", "duplicate", "outside_diff"]
    reason: str = ""


class Gap(Struct, frozen=True):
    """Work that was not done."""

    step: Literal["bug", "security", "tests", "second_pass"]
    files: tuple[str, ...]
    reason: str


class Report(Struct):
    target: Target
    files: list[str] = field(default_factory=list)  # those that were put to the reviewers
    findings: list[Finding] = field(default_factory=list)
    dismissed: list[Dismissed] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)

    @property
    def is_complete(self) -> bool:
        return not self.gaps and not any(one.reason in UNCOVERED for one in self.left_out)

    def reaches(self, threshold: str) -> bool:
        """Whether a finding is of this severity, or graver."""
        grave = SEVERITIES[: SEVERITIES.index(threshold) + 1] if threshold in SEVERITIES else ()
        return any(one.severity in grave for one in self.findings)

    def as_json(self) -> Json:
        return {"version": FORMAT, "complete": self.is_complete, **_encodable(msgspec.to_builtins(self))}


def _encodable(fields: Json) -> Json:
    def mended(value: object) -> object:
        if isinstance(value, list | tuple):
            return list(map(mended, value))
        if isinstance(value, dict):
            return _encodable(value)
        return spelt(value) if isinstance(value, str) else value

    return {key: mended(value) for key, value in fields.items()}
