"""`treadle -p`: one run, with the answer on stdout (`formats.py`) and all else on stderr (`progress.py`).

`treadle review` and `treadle workflow run` report in the same way, so their screens are here too.
"""

import asyncio
import sys
from contextlib import aclosing

from treadle.core.commands import Job
from treadle.core.events import Event, Result
from treadle.core.text import mentions_in
from treadle.engine.session import Session
from treadle.frontends.headless.formats import Output
from treadle.frontends.headless.progress import Reporter
from treadle.frontends.signals import on_signals


async def run_headless(session: Session, prompt: str, output: Output, *, typed: str, verbose: bool) -> int:
    """Returns the exit code. Only the `typed` start of the prompt can be a command or mention a file."""
    reporter = Reporter(sys.stderr, detailed=sys.stderr.isatty() or (verbose and output.format == "text"))
    command: asyncio.Task[str | Job | Result] | None = None
    work: str | Job = prompt

    def interrupt() -> None:
        session.interrupt()
        if command:
            command.cancel()

    def show(event: Event) -> None:
        reporter.show(event)
        output.show(event)

    signals = on_signals(interrupt)
    async with session:
        if typed.startswith("/"):
            from treadle.frontends.headless.commands import carry_out, command_in

            if found := command_in(prompt, session):
                session.watch(lambda event: show(event) if command and not command.done() else None)
                command = asyncio.create_task(carry_out(*found, session))
                await asyncio.wait([command])
                if signals:
                    return 128 + signals[0]
                if isinstance(outcome := command.result(), Result):
                    show(outcome)
                    return 0
                work = outcome
        stream = session.stream(work, mentions=mentions_in(typed))
        async with aclosing(stream) as events:
            async for event in events:
                show(event)
    assert isinstance(event, Result)
    if event.status == "interrupted":
        return 128 + signals[0]
    return 0 if event.status == "done" else 1
