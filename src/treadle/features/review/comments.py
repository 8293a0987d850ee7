"""Comments for a pull request. A model's words stay words there: no mention, link, picture or HTML."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from treadle.core.text import fenced, harmless
from treadle.features.review.findings import NEAR, Finding
from treadle.features.review.report import Report
from treadle.features.review.showing import Markdown

LONGEST = 60_000  # characters; GitHub takes 65,536
SUMMARY_MARK = "<!-- treadle-review 1 summary -->"

_MARK = r"<!-- treadle-review 1 (\w+) (\S+) -->"
_FENCED = r"(?ms)^[ \t]*```([\w+#-]*)[ \t]*\n(.*?)(?:\n[ \t]*```[ \t]*$|\Z)"


class Posted(NamedTuple):
    """A comment of an earlier review's. Its `line` follows the code as that moves, and is 0 once it has changed."""

    body: str
    path: str
    line: int


class Comments(Markdown):
    most_names = 100

    def inline(self, one: Finding) -> str:
        return self._fitted(f"<!-- treadle-review 1 {one.category} {one.fingerprint} -->", [self.finding(one)])

    def overview(self, report: Report, shown_inline: Sequence[Finding]) -> str:
        listed = (f"- {self.place(one)} {self.prose(one.title)}" for one in shown_inline)
        others = (self.finding(one, f"{self.place(one)} ") for one in report.findings if one not in shown_inline)
        heading = f"{self.summary(report)} ({report.target.head})"
        return self._fitted(SUMMARY_MARK, [heading, *listed, *others, *reversed(list(self.rest(report)))])

    def prose(self, text: str) -> str:
        return "".join(self._pieces(harmless(text))).strip(" ")

    def _pieces(self, text: str) -> Iterator[str]:
        before, *rest = re.split(_FENCED, text)
        yield self._escaped(before)
        for language, code, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            language = language.lower().replace("suggestion", "")  # one click would replace the wrong lines
            yield f"\n{fenced(code, language)}\n{self._escaped(after)}"

    def _escaped(self, text: str) -> str:
        """GitHub finds mentions and addresses after it has undone escapes, so those are put as code."""
        pieces = re.split(r"((?:`[^`\n]+`|@[A-Za-z0-9][\w/-]*|(?:https?://|www\.)[!-_a-~]+)+)", text, flags=re.I | re.A)
        return "".join(
            self.code(piece.replace("`", "")) if place % 2 else re.sub(r"[\\`*_\[\]<>&#|~$]", r"\\\g<0>", piece)
            for place, piece in enumerate(pieces)
        )

    def _fitted(self, mark: str, paragraphs: Iterable[str]) -> str:
        kept, room, is_cut = [mark], LONGEST, False
        for text in paragraphs:
            if len(text) < room:
                kept.append(text)
                room -= len(text) + 2
            else:
                is_cut = True
        if is_cut:
            kept.append(
                self.strong(self.tr("This is too long for one comment. The command's own output has all of it."))
            )
        return "\n\n".join(kept)


def unposted(findings: Iterable[Finding], posted: Iterable[Posted]) -> list[Finding]:
    """A model words a finding anew each time, and may move it by a line. Each comment stands for one finding."""
    marked = [(mark[1], mark[2], one) for one in posted if (mark := re.match(_MARK, one.body))]
    findings = list(findings)
    now, before = {one.fingerprint for one in findings}, {fingerprint for _, fingerprint, _ in marked}
    spare = [(category, one) for category, fingerprint, one in marked if fingerprint not in now and one.line]
    new = []
    for finding in (one for one in findings if one.fingerprint not in before):
        for category, one in spare:
            if (category, one.path) == (finding.category, finding.file) and abs(one.line - finding.line) <= NEAR:
                spare.remove((category, one))
                break
        else:
            new.append(finding)
    return new
