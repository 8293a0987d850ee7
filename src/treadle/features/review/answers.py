"""What reviewers answer. The schemas ask for exact types, and the reading bears with what weak models send."""

import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from treadle.core.messages import Json
from treadle.features.review.request import SEVERITIES

Severity = Literal["critical", "high", "medium", "low"]
Verdict = Literal["confirmed", "refuted", "duplicate"]

_SEVERITY_WORDS: dict[Severity, str] = {
    "critical": r"crit|block|fatal|p0|严重|致命",
    "high": r"high|major|error|severe|p1|高",
    "low": r"low|minor|nit|info|note|trivial|p3|低|轻",
}
_VERDICT_WORDS: dict[Verdict, str] = {
    "confirmed": r"confirm(ed)?|valid|real|成立|确认",
    "refuted": r"refuted?|invalid|false.positive|rejected|不成立|误报",
    "duplicate": r"duplicated?|重复",
}
_Words = Annotated[Any, Meta(extra_json_schema={"type": "string"})]


class Claim(Struct):
    file: str
    line: Annotated[Any, Meta(extra_json_schema={"type": "integer"})]
    code: _Words
    title: str
    explanation: _Words
    severity: Annotated[Any, Meta(extra_json_schema={"type": "string", "enum": list(SEVERITIES)})]
    fix: _Words

    def __post_init__(self) -> None:
        if not self.title.strip():
            raise ValueError("A finding needs a title")
        self.code, self.explanation, self.fix = map(_as_text, (self.code, self.explanation, self.fix))

    @property
    def number(self) -> int:
        """Also from "L12" and "12-14"."""
        return int(digits[0]) if (digits := re.search(r"[0-9]{1,9}", str(self.line))) else 0

    @property
    def rated(self) -> Severity:
        word = str(self.severity).strip().lower()
        return next((name for name, words in _SEVERITY_WORDS.items() if re.match(words, word)), "medium")


class Claims(Struct):
    findings: list[Claim]


class Judgement(Struct):
    reason: str
    verdict: Annotated[str, Meta(extra_json_schema={"enum": list(_VERDICT_WORDS)})]

    def __post_init__(self) -> None:
        word = self.verdict.strip(" .。").lower()
        self.verdict = next((name for name, words in _VERDICT_WORDS.items() if re.fullmatch(words, word)), "")
        if not self.verdict:
            raise ValueError(f"The verdict must be one of {', '.join(_VERDICT_WORDS)}")
        if self.verdict == "refuted" and not self.reason.strip():
            raise ValueError("A refutation needs its reason")


def salvaged(answer: str) -> Claims | None:
    """From a model that sends a bare list, or leaves fields out, however often it is asked."""
    blank = dict.fromkeys(("code", "explanation", "severity", "fix"))
    try:
        value = msgspec.json.decode(answer.strip().strip("`").removeprefix("json"), type=list[Json] | _Loose)
        listed = value if isinstance(value, list) else value.findings
        return Claims([msgspec.convert(blank | one, Claim) for one in listed])
    except (msgspec.MsgspecError, ValueError, RecursionError):
        return None


class _Loose(Struct):
    findings: list[Json]


def _as_text(value: object) -> str:
    return "\n".join(map(str, value)) if isinstance(value, list) else str(value or "").strip()
