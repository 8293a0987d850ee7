"""Runs a fork as a headless run."""

import shlex
import sys
from contextlib import aclosing

from treadle.app.tracing.forking import Fork
from treadle.core.events import Result
from treadle.frontends.headless.formats import Output
from treadle.frontends.headless.progress import Reporter
from treadle.frontends.signals import exit_code, on_signals


async def run_fork(fork: Fork, output_format: str, *, exact: bool, verbose: bool) -> int:
    """Returns the exit code."""
    session, copy = fork.session, fork.event.copy
    output = Output(output_format, session.id)
    reporter = Reporter(sys.stderr, detailed=sys.stderr.isatty() or (verbose and output_format == "text"))
    files = f"a copy of the files as they were then, in {copy}" if copy else "the project's own files, as they are now"
    for line in (f"{fork.event.title}. It works on {files}.", *fork.remarks):
        reporter.say(f"treadle: {line}")
    signals = on_signals(session.interrupt)
    async with session, aclosing(fork.stream(exact=exact)) as events:
        async for event in events:
            reporter.show(event)
            output.show(event)
    cd = f"cd {shlex.quote(copy)} && " if copy else ""
    reporter.say(f"treadle: To go on: {cd}treadle --resume {session.id}")
    assert isinstance(event, Result)
    if event.status == "interrupted":
        return exit_code(signals, otherwise=1)
    return 0 if event.status == "done" else 1
