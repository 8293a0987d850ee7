"""A report for people: as plain text, or as Markdown."""

import re
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence

from treadle.core.text import backticks_for, count, harmless, one_line, some
from treadle.features.review.changes import label
from treadle.features.review.findings import Finding
from treadle.features.review.report import REASONS, UNCOVERED, Report, Target

SEVERITY_NAMES = {"critical": "Critical", "high": "High severity", "medium": "Medium severity", "low": "Low severity"}
CATEGORY_NAMES = {"bug": "Bug", "security": "Security fault", "tests": "Missing test"}
STEPS = {
    "bug": "Not reviewed for bugs",
    "security": "Not reviewed for security",
    "tests": "Not reviewed for missing tests",
    "second_pass": "Not checked by the second pass",
}
_MOST_EXCLUDED = 20  # the user knows which they are
_VERDICTS = {"refuted": "Refuted", "outside_diff": "Not in the diff"}


class Plain:
    """`tr` puts a phrase into the user's language."""

    most_names = sys.maxsize

    def __init__(self, tr: Callable[[str], str]) -> None:
        self.tr = tr

    def report(self, report: Report) -> str:
        findings = (self.finding(one, f"{self.place(one)}  ") for one in report.findings)
        return "\n\n".join([*findings, *self.rest(report), self.summary(report)])

    def summary(self, report: Report) -> str:
        tr = self.tr
        if not (report.files or report.left_out):
            return f"{self._target(report.target)}: {tr('There are no changes to review.')}"
        tally = f"{count(len(report.files), 'file')}, with {count(len(report.findings), 'finding')}."
        verdict = "" if report.is_complete else f" {self.strong(tr('The review is incomplete.'))}"
        return f"{self._target(report.target)}: {tr(tally)}{verdict}"

    def finding(self, one: Finding, place: str = "") -> str:
        tr = self.tr
        kinds = [SEVERITY_NAMES[one.severity], CATEGORY_NAMES[one.category]]
        if not one.verified:
            kinds.append("Unchecked")
        fix = one.fix and tr("Suggested fix:") + ("\n" if "\n" in one.fix else " ") + self.prose(one.fix)
        body = filter(None, [self.strong(self.prose(one.title)), self.prose(one.explanation), fix])
        return self.block(place + " · ".join(map(tr, kinds)), list(body))

    def rest(self, report: Report) -> Iterator[str]:
        """All that was set aside or not done, by name."""
        tr = self.tr
        dismissed = [
            f"{self.place(one.finding)} {self._line(one.finding.title)} ({tr(_VERDICTS[one.verdict])})"
            + (one.reason and f" {self._line(one.reason)}")
            for one in report.dismissed
            if one.verdict in _VERDICTS
        ]
        by_reason = {why: [one.file for one in report.left_out if one.reason == why] for why in REASONS}
        left_out = {why: f"{tr(REASONS[why])}: {self._names(files, why)}" for why, files in by_reason.items() if files}
        gaps = [f"{tr(STEPS[gap.step])}: {self._names(gap.files)}. {self._line(tr(gap.reason))}" for gap in report.gaps]
        sections = {
            "Dismissed": dismissed,
            "Left out": [text for why, text in left_out.items() if why not in UNCOVERED],
            "Not covered": [text for why, text in left_out.items() if why in UNCOVERED] + gaps,
        }
        for heading, items in sections.items():
            if items:
                yield "\n".join([self.strong(tr(heading)), *(f"- {item}" for item in items)])

    def place(self, one: Finding) -> str:
        return self.code(f"{label(one.file)}:{one.line}")

    def block(self, heading: str, paragraphs: Sequence[str]) -> str:
        return "\n".join([heading, *(textwrap.indent(text, "  ") for text in paragraphs)])

    def code(self, text: str) -> str:
        return text

    def strong(self, text: str) -> str:
        return text

    def prose(self, text: str) -> str:
        """What a model has written."""
        return harmless(text)

    def _line(self, text: str) -> str:
        return self.prose(one_line(text, 400))

    def _names(self, paths: Sequence[str], why: str = "") -> str:
        return some(
            [self.code(label(path)) for path in paths], _MOST_EXCLUDED if why == "excluded" else self.most_names
        )

    def _target(self, target: Target) -> str:
        name = self.code(label(target.name))
        if target.kind == "working_tree":
            return self.tr(f"The working tree since {name}" if target.name else "The working tree")
        return self.tr("The staged changes") if target.kind == "staged" else name


class Markdown(Plain):
    def block(self, heading: str, paragraphs: Sequence[str]) -> str:
        return "\n\n".join([f"#### {heading}", *paragraphs])

    def code(self, text: str) -> str:
        ticks = backticks_for(text, 1)
        pad = " " if "`" in text else ""
        return f"{ticks}{pad}{text}{pad}{ticks}"

    def strong(self, text: str) -> str:
        return f"**{text}**"

    def prose(self, text: str) -> str:
        """A fence that it leaves open would take in the rest of the report."""
        is_open = len(re.findall(r"(?m)^\s*```", text)) % 2 == 1
        return harmless(text) + ("\n```" if is_open else "")
