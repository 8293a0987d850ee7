"""Plays a stored session through the headless run's own views. Nothing runs, and nothing is written."""

import json
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from treadle.app.tracing.stored import Moment
from treadle.app.tracing.tracking import rewind_in_words
from treadle.core import events
from treadle.engine.shaping import schema_asked_for
from treadle.frontends.headless.formats import Output
from treadle.frontends.headless.progress import Reporter

LONGEST_PAUSE = 30.0  # seconds of the log's time

_ENDS = (events.Result, events.Forked)


def play(moments: Iterable[Moment], session_id: str, output_format: str, *, speed: float | None, steps: bool) -> None:
    reporter = Reporter(sys.stderr, detailed=steps)
    output = Output(output_format, session_id)
    notes: dict[str, str] = {}
    is_running = False
    before = 0.0
    for moment in moments:
        event = moment.event
        if not moment.agent and isinstance(event, events.RunStarted):
            if is_running:
                reporter.say("treadle: This run has no end in the log.")
            output = Output(output_format, session_id)
        elif speed and is_running:
            time.sleep(min(max(moment.time - before, 0), LONGEST_PAUSE) / speed)
        before = moment.time
        if moment.agent:
            shown: events.Event = events.Relayed(moment.agent, event)
        else:
            is_running = isinstance(event, events.RunStarted) or (is_running and not isinstance(event, _ENDS))
            if isinstance(event, events.Noted):
                notes[event.topic] = event.text
            shown = _with_output(event) if isinstance(event, events.Result) and schema_asked_for(notes) else event
            if steps and (line := _step_line(moment)):
                reporter.say(line)
        reporter.show(shown)
        output.show(shown)
    if is_running:
        reporter.say("treadle: The run had not ended at this point.")


def _step_line(moment: Moment) -> str:
    """A line for an event that a headless run does not show, such as the prompt."""
    match event := moment.event:
        case events.UserSaid(text) | events.JobStarted(text):
            return "> " + text.strip().replace("\n", "\n> ")
        case events.RequestSent(model):
            return f"Step {moment.step}: {model}"
        case events.ApprovalRequested(_, call, reason):
            return f"? {call.name}: {reason}"
        case events.QuestionAsked(_, question):
            return f"? {question}"
        case events.Rewound():
            return rewind_in_words(event)
        case events.Forked():
            return event.title
    return ""


def _with_output(result: events.Result) -> events.Result:
    with suppress(ValueError):
        if result.status == "done":
            return replace(result, output=json.loads(result.text))
    return result
