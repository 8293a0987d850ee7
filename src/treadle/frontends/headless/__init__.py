"""`treadle -p`: one run, with the answer on stdout and all else on stderr."""

import asyncio
import signal
import sys
from collections.abc import Sequence
from contextlib import aclosing

from treadle.core.events import Result
from treadle.engine.session import Session
from treadle.frontends.headless.formats import Output
from treadle.frontends.headless.progress import Reporter


async def run_headless(
    session: Session, prompt: str, output_format: str, *, mentions: Sequence[str], verbose: bool
) -> int:
    """Returns the exit code."""
    output = Output(output_format, session.id)
    reporter = Reporter(sys.stderr, detailed=sys.stderr.isatty() or (verbose and output_format == "text"))
    signals: list[int] = []

    def interrupt(number: int) -> None:
        signals.append(number)
        session.interrupt()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup means what it says
            asyncio.get_running_loop().add_signal_handler(number, interrupt, number)
    async with session, aclosing(session.stream(prompt, mentions=mentions)) as events:
        async for event in events:
            reporter.show(event)
            output.show(event)
    assert isinstance(event, Result)
    if event.status == "interrupted":
        return 128 + signals[0]
    return 0 if event.status == "done" else 1
