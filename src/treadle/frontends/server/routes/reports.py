"""A session's trace, cost and audit log, with those of its subagents. They only read the logs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, TypeVar

from msgspec import Meta, Struct
from msgspec.structs import replace

from treadle.app.spending_reports import SESSION_FIELDS, charges_in, logged_events
from treadle.app.tracing.spans import Kind, Outcome
from treadle.app.tracing.stored import Stored
from treadle.core import threads
from treadle.core.spending import Breakdown, Tally
from treadle.frontends.audit import Row, as_text, rows_of
from treadle.frontends.server.routing import Routes
from treadle.frontends.server.served import ServedSession
from treadle.frontends.trace.summary import Trace, place_in
from treadle.store.sessions import Sessions

routes = Routes()

T = TypeVar("T")

_MOST_GROUPS = 200
_LONGEST_TEXT = 4_000


class Paging(Struct, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=1_000)] = 200
    offset: Annotated[int, Meta(ge=0, le=10**9)] = 0

    def of(self, items: list[T]) -> list[T]:
        return items[self.offset : self.offset + self.limit]


class Auditing(Paging, frozen=True):
    failed: Annotated[bool, Meta(description="Only the calls that were denied or went wrong")] = False
    matching: Annotated[str, Meta(description="Only the calls whose tool, arguments or result hold this")] = ""


class SpanView(Struct, frozen=True):
    """It is a part of the last span with a smaller `depth`. `place` is its start and end, as shares of its run."""

    depth: int
    kind: Kind
    name: str
    detail: str
    agent_id: str
    start: float
    seconds: float
    place: tuple[float, float]
    outcome: Outcome
    reason: str
    spent: Tally | None


class TraceReport(Struct, frozen=True):
    """`seconds` has the total, and what it went on. `faults` tell of what could not be read."""

    spans: list[SpanView]
    total: int
    seconds: dict[str, float]
    faults: list[str]


class CostGroup(Struct, frozen=True):
    label: str
    spent: Tally


class CostReport(Struct, frozen=True):
    """`by` has sums by turn, model, purpose and agent: of each, the 200 that cost most, in the order of first use."""

    spent: Tally
    by: dict[str, list[CostGroup]]


class AuditReport(Struct, frozen=True):
    """Texts are cut at 4,000 characters. `faults` is empty if no record was edited, removed or reordered."""

    rows: list[Row]
    total: int
    faults: list[str]


@routes.add("GET /api/sessions/{session}/trace")
async def read_trace(session: ServedSession, query: Paging) -> TraceReport:
    """What took time or money, in order"""
    if not session.log.exists():
        return TraceReport([], 0, {}, [])
    report: TraceReport = await threads.call(_trace_of, session.entry.id, query)
    return report


@routes.add("GET /api/sessions/{session}/cost")
async def read_cost(session: ServedSession) -> CostReport:
    """Tokens and dollars, with what was rewound"""
    report: CostReport = await threads.call(_cost_of, session.entry.id)
    return report


@routes.add("GET /api/sessions/{session}/audit")
async def read_audit(session: ServedSession, query: Auditing) -> AuditReport:
    """Each call and connection with the decision on it, the latest first"""
    if not session.log.exists():
        return AuditReport([], 0, [])
    report: AuditReport = await threads.call(_audit_of, session.entry.id, query)
    return report


def _trace_of(session_id: str, paging: Paging) -> TraceReport:
    trace, spans = Trace(Stored(session_id, Path())), []
    for depth, span in paging.of(trace.rows):
        run = span
        while run.parent:
            run = run.parent
        name, detail, reason = map(trace.line, (span.name, span.detail, span.reason))
        times = span.start, span.seconds, place_in(run, span)
        spent = span.spent if span.spent.requests else None
        spans.append(SpanView(depth, span.kind, name, detail, span.agent, *times, span.outcome, reason, spent))
    return TraceReport(spans, len(trace.rows), trace.seconds, trace.stored.faults[:_MOST_GROUPS])


def _cost_of(session_id: str) -> CostReport:
    spent = Breakdown(SESSION_FIELDS, charges_in(logged_events(Path(), session_id)))
    return CostReport(spent.total, {field: _dearest(groups) for field, groups in spent.by.items()})


def _dearest(groups: Mapping[str, Tally]) -> list[CostGroup]:
    ranked = sorted(groups, key=lambda label: (-groups[label].known_cost_usd, -groups[label].total_tokens))
    kept = set(ranked[:_MOST_GROUPS])
    return [CostGroup(label, spent) for label, spent in groups.items() if label in kept]


def _audit_of(session_id: str, query: Auditing) -> AuditReport:
    sessions, wanted = Sessions(Path()), query.matching.casefold()

    def is_wanted(row: Row) -> bool:
        texts = (row.tool, row.result, *map(as_text, row.input.values()))
        return not (query.failed and row.ok) and any(wanted in text.casefold() for text in texts)

    children = sessions.agent_logs(session_id).values()
    rows = [*filter(is_wanted, rows_of(sessions, session_id, children, inherited=True))][::-1]
    kept = [log for log in children if log.startswith(session_id) or sessions.path(log).exists()]  # an original may go
    faults = [f"{log}: {fault}" for log in (session_id, *kept) for fault in sessions.verify(log)[1]]
    return AuditReport([*map(_shortened, query.of(rows))], len(rows), faults[:_MOST_GROUPS])


def _shortened(row: Row) -> Row:
    arguments = {name: _cut(as_text(value)) for name, value in row.input.items()}
    return replace(row, input=arguments, result=_cut(row.result))


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
