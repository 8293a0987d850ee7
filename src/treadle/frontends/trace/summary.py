"""The words and figures that every form of a timeline shows."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from treadle.app.tracing.spans import Span, in_order, seconds_in
from treadle.app.tracing.stored import Stored
from treadle.app.tracing.tracking import spans_of
from treadle.core.events import Result, SessionStarted
from treadle.core.messages import Json
from treadle.core.secrets import Redactor, secrets_in
from treadle.core.spending import Breakdown, Charge, Tally
from treadle.core.text import count, one_line
from treadle.frontends.charts import hit_rate, in_brief

FORMAT_VERSION = 1  # of the JSON

_LONGEST_LABEL = 200


class Figures(NamedTuple):
    step: str
    at: str
    took: str
    read: str
    cached: str
    written: str
    cost: str


HEADINGS = Figures("step", "at", "took", "in", "cached", "out", "cost")


class Trace:
    def __init__(self, stored: Stored) -> None:
        self.stored = stored
        self.spans = spans_of(stored.moments)
        self.rows = list(in_order(self.spans))
        self.runs = [span for span in self.spans if span.kind == "run"]
        self.spent = Breakdown([], filter(None, (Charge.of(moment.event) for moment in stored.own))).total
        self.redact = Redactor(secrets_in(os.environ)).redact  # the log holds the model's own words as they were
        self.cwd = next((one.event.cwd for one in stored.own if isinstance(one.event, SessionStarted)), "")
        self._numbers = {run: number for number, run in enumerate(self.runs, 1)}

    @property
    def seconds(self) -> dict[str, float]:
        idle = {span.parent for span in self.spans if span.kind in ("agent", "wait")}  # such a call only waits
        return {
            "total": sum(run.seconds for run in self.runs),
            "models": seconds_in(self.spans, "model"),
            "tools": seconds_in((span for span in self.spans if span not in idle), "tool"),
            "hooks": seconds_in(self.spans, "hook"),
            "waiting": seconds_in(self.spans, "wait"),
            "retrying": seconds_in(self.spans, "retry"),
        }

    def totals(self) -> Iterator[str]:
        kinds = Counter(span.kind for span in self.spans)
        steps = sum(span.is_step for span in self.spans)
        counts = [count(len(self.runs), "run"), count(steps, "step"), count(kinds["tool"], "call")]
        if agents := {span.agent for span in self.spans if span.agent}:
            counts.append(count(len(agents), "subagent"))
        if kinds["retry"]:
            counts.append(count(kinds["retry"], "retry", "retries"))
        if kinds["compaction"]:
            counts.append(count(kinds["compaction"], "compaction"))
        yield ", ".join(counts)
        parts = self.seconds
        total = parts.pop("total")
        shares = ", ".join(f"{name} {duration(seconds)}" for name, seconds in parts.items() if seconds)
        yield f"{duration(total)}: {shares}" if shares else duration(total)
        spent = self.spent
        cached = f" ({hit_rate(spent)} cached)" if spent.prompt_tokens else ""
        yield f"{spent.prompt_tokens:,} tokens in{cached}, {spent.output_tokens:,} out, {spent.cost_in_words}"

    def heading(self, run: Span) -> str:
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(run.start))
        status = run.closing.status if isinstance(run.closing, Result) else run.outcome
        return f"Run {self._numbers[run]}, {when}, {status}, {duration(run.seconds)}, {run.spent.cost_in_words}"

    def label(self, span: Span) -> str:
        """What the span is, without its outcome."""
        name = {
            "model": f"{span.name} (aside {span.aside})" if span.aside else span.name,
            "tool": span.name,
            "agent": f"subagent {span.agent} {span.name}",
            "wait": f"wait for {span.name}",
            "note": span.name,
        }.get(span.kind, f"{span.kind} {span.name}".replace("_", " "))
        gap = " " if span.kind == "tool" else ": "
        return self.line(gap.join(filter(None, (name, span.detail))))

    def line(self, text: str) -> str:
        return one_line(self.redact(text), _LONGEST_LABEL)

    def as_json(self) -> Json:
        ids = {span: number for number, (_, span) in enumerate(self.rows, 1)}
        spans = [
            {
                "id": number,
                "parent": ids[span.parent] if span.parent else None,
                "kind": span.kind,
                "name": self.redact(span.name),
                "detail": self.line(span.detail),
                "session_id": span.log,
                "step": span.step,
                "aside": span.aside or None,
                "start": round(span.start, 3),
                "duration_ms": round(span.seconds * 1000),
                "outcome": span.outcome,
                "reason": self.line(span.reason),
                "usage": _usage(span.spent) if span.spent.requests else None,
            }
            for span, number in ids.items()
        ]
        seconds = {name: round(value, 3) for name, value in self.seconds.items()}
        head = {"version": FORMAT_VERSION, "session_id": self.stored.id, "cwd": self.cwd, "faults": self.stored.faults}
        return head | {"seconds": seconds, "usage": _usage(self.spent), "spans": spans}


def figures_of(span: Span, run: Span | None) -> Figures:
    step = f"{span.agent}:{span.step}".removeprefix(":") if span.is_step else ""
    at = duration(max(span.start - run.start, 0)) if run else ""
    took = "" if span.kind in ("note", "cost") else duration(span.seconds)
    if not (spent := span.spent).requests:
        return Figures(step, at, took, "", "", "", "")
    cost = "?" if spent.unpriced and not spent.known_cost_usd else spent.cost_in_words.replace("at least ", ">")
    return Figures(step, at, took, in_brief(spent.prompt_tokens), hit_rate(spent), in_brief(spent.output_tokens), cost)


def place_in(run: Span, span: Span) -> tuple[float, float]:
    """Where the span starts and ends, as shares of the run."""
    start, end = (min(max((time - run.start) / (run.seconds or 1), 0), 1) for time in (span.start, span.end))
    return start, end


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def _usage(spent: Tally) -> Json:
    names = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "cost_usd")
    return {name: getattr(spent, name) for name in names}
