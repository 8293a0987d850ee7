"""`treadle workflow run` and `resume`: progress goes to stderr, and the result to stdout."""

import argparse
import asyncio
import io
import os
import shlex
import signal
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from treadle.app.agent import loaded_of
from treadle.app.settings.credentials import redactor_for
from treadle.cli.agent_flags import add_agent_flags, agent_from
from treadle.cli.parser import Parser
from treadle.cli.stderr import warn
from treadle.cli.workflow_fleet import posting_for
from treadle.core.errors import TreadleError
from treadle.core.events import Event, Result
from treadle.core.spending import cost_of_a_run
from treadle.core.text import count, harmless
from treadle.engine.session import Session
from treadle.frontends.headless.progress import Reporter
from treadle.frontends.headless.workflow_asking import Asker
from treadle.frontends.headless.workflow_progress import Board
from treadle.frontends.signals import on_signals
from treadle.workflows.embedded import EmbeddedRun, Outcome, new_run_id
from treadle.workflows.orders import Report
from treadle.workflows.plan import Plan
from treadle.workflows.record import Begun, Record
from treadle.workflows.resuming import answers_for, inputs_again, plan_again
from treadle.workflows.stored_flags import flag_of, remembered

_WAITING = 3


def start(args: argparse.Namespace, plan: Plan, inputs: dict[str, Any]) -> int:
    with closing(Record.new(Path.cwd().resolve(), args.run_id or new_run_id())) as record:
        begun = Begun(plan, inputs, file=os.path.abspath(os.path.expanduser(args.file)))
        return asyncio.run(_run(args, begun, record, {}))


def resume(args: argparse.Namespace) -> int:
    with closing(Record.open(Path.cwd().resolve(), args.run_id)) as record:
        earlier, given = record.past.begun, _options_in(args)
        assert earlier
        if lacking := [flag for flag in earlier.withheld if flag not in map(flag_of, given)]:
            raise TreadleError(f"Give {' and '.join(lacking)} again. It may hold a key, so it was not stored.")
        for name, value in earlier.options.items():
            is_added_to = name in given and name in ("allowedTools", "disallowedTools", "add_dir")
            setattr(args, name, list(dict.fromkeys(value + given[name])) if is_added_to else given.get(name, value))
        plan, remark = plan_again(record, reload=args.reload)
        if remark:
            warn(remark)
        begun = Begun(plan, inputs_again(record, plan, dict(args.input)), file=earlier.file)
        return asyncio.run(_run(args, begun, record, answers_for(record, args.approve, args.decline)))


def _options_in(args: argparse.Namespace) -> dict[str, Any]:
    add_agent_flags(parser := Parser())
    return {name: value for name, usual in vars(parser.parse_args([])).items() if (value := vars(args)[name]) != usual}


async def _run(args: argparse.Namespace, begun: Begun, record: Record, answers: dict[str, Report]) -> int:
    screen = _Screen(args.output_format == "stream-json", args.verbose)
    asker = screen.asker if os.isatty(0) and os.isatty(2) else None
    agent = agent_from(args, approve=asker and asker.approve, ask=asker and asker.ask)
    options, withheld = remembered(_options_in(args), redactor_for(loaded_of(agent)).redact)
    signals: list[int] = []

    def opened(session: Session) -> None:
        nonlocal signals
        signals = on_signals(session.interrupt)
        done = sum(step.name in record.past.settled for step in begun.plan.steps)
        so_far = f", {done} of {count(len(begun.plan.steps), 'step')} finished before" if record.past.begun else ""
        screen.line(f"{begun.plan.name}: run {record.run_id}{so_far}", "2")

    begun = msgspec.structs.replace(begun, options=options, withheld=withheld)
    run = EmbeddedRun(begun, record, screen, answers)
    if posting := posting_for(args, record):
        from treadle.workflows.temporal.client import RemoteRun

        run = RemoteRun(begun, record, screen, answers, posting)
    with closing(screen):
        outcome = await run.run(agent, opened=opened)
    _conclude(outcome, record.run_id, screen)
    _print_result(outcome, record.run_id, args.output_format)
    return {"done": 0, "waiting": _WAITING, "failed": 1}.get(outcome.status, 128 + (signals or [signal.SIGINT])[0])


def _conclude(outcome: Outcome, run_id: str, board: Board) -> None:
    result, again = outcome.result, f"treadle workflow resume {run_id}"
    spent = ""
    if tokens := result.usage.total_tokens:
        spent = f"{count(tokens, 'token')}, {cost_of_a_run(result.usage.cost_usd)}, "
    board.line(f"{spent}{result.duration_ms / 1000:.1f} s", "2")
    if outcome.status == "waiting":
        for place, question in outcome.waiting.items():
            board.line(f"{place} asks: {question.strip()}")
        first = shlex.quote(next(iter(outcome.waiting)))
        board.line(f"treadle: Nobody is here to approve. Go on with: {again} --approve {first}")
    elif outcome.status != "done":
        board.line(f"treadle: {result.reason}\nGo on with: {again}")


def _print_result(outcome: Outcome, run_id: str, output_format: str) -> None:
    result = outcome.result
    if output_format != "text":
        _print_json(
            type="result",
            run_id=run_id,
            session_id=result.session_id,
            status=outcome.status,
            output=result.output,
            error=result.reason if outcome.status == "failed" else "",
            waiting=outcome.waiting,
            usage=result.usage,
            duration_ms=result.duration_ms,
        )
    elif outcome.status == "done" and result.text:
        text = harmless(result.text) if sys.stdout.isatty() else result.text
        print(text, end="" if text.endswith("\n") else "\n")


def _print_json(**fields: Any) -> None:
    print(msgspec.json.encode(fields).decode(), flush=True)


class _Screen(Board):
    """Shows a run, with the session's warnings and refusals in the words of a headless run."""

    def __init__(self, streams_json: bool, verbose: bool) -> None:
        super().__init__(sys.stderr)
        self.asker = Asker(self)
        self._streams_json = streams_json
        self._said = io.StringIO()
        self._reporter = Reporter(self._said, detailed=verbose)

    def started(self, place: str) -> None:
        super().started(place)
        if self._streams_json:
            _print_json(type="step", place=place, status="running")

    def settled(self, place: str, report: Report) -> None:
        self.asker.withdraw(place)
        super().settled(place, report)
        if self._streams_json:
            _print_json(type="step", place=place, **msgspec.structs.asdict(report))

    def retrying(self, place: str, report: Report, seconds: float) -> None:
        self.asker.withdraw(place)
        super().retrying(place, report, seconds)

    def show(self, event: Event) -> None:
        super().show(event)
        if not isinstance(event, Result):
            self._reporter.show(event)
        if said := self._said.getvalue():
            self._said.seek(0)
            self._said.truncate()
            self.line(said.removesuffix("\n"))
