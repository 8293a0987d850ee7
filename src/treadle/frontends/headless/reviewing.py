"""`treadle review`: the report goes to stdout, and the progress to stderr."""

import sys
from contextlib import aclosing
from pathlib import Path

import msgspec

from treadle.app.language import tr
from treadle.app.review.job import Review
from treadle.core.events import Result
from treadle.engine.session import Session
from treadle.features.review.report import Report
from treadle.features.review.sarif import as_sarif
from treadle.features.review.showing import Plain
from treadle.frontends.headless.progress import Reporter
from treadle.frontends.signals import on_signals


async def run_review(session: Session, review: Review, *, verbose: bool) -> tuple[Result, int]:
    """The result, and the number of the signal that ended the review, or 0."""
    reporter = Reporter(sys.stderr, detailed=verbose or sys.stderr.isatty())
    signals = on_signals(session.interrupt)
    async with session, aclosing(session.stream(review.job)) as events:
        async for event in events:
            reporter.show(event)
    assert isinstance(event, Result)
    return event, next(iter(signals), 0)


def write_report(report: Report, result: Result, output_format: str, file: str | None) -> None:
    text = data = f"{Plain(tr).report(report)}\n".encode()
    if output_format != "text":
        run = {"session_id": result.session_id, "total_cost_usd": result.usage.cost_usd}
        fields = as_sarif(report) if output_format == "sarif" else report.as_json() | run
        data = msgspec.json.format(msgspec.json.encode(fields)) + b"\n"
    sys.stdout.buffer.write(text if file else data)
    sys.stdout.buffer.flush()
    if file:
        Path(file).write_bytes(data)
