"""Folds events into spans. It is pure, and serves a stored session and a live one alike."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from treadle.app.tracing.spans import Kind, Outcome, Span
from treadle.app.tracing.stored import Moment
from treadle.core import events
from treadle.core.display import Printed
from treadle.core.messages import is_users
from treadle.core.spending import Charge
from treadle.core.text import count, some

# How the results start that the engine gives to calls which it lost. After a kill, they are logged only on resuming.
_MADE_UP = ("Outcome unknown: the run ended", "Not run: the run ended", "It was stopped before its end.")
_ON_RESUMING = (events.SessionStarted, events.Briefed, events.Noted, events.FilesChanged, events.Rewound)
_ENDINGS: dict[str, Outcome] = {"done": "ok", "interrupted": "interrupted"}
_ANSWERED = (events.ToolDecided, events.ToolFinished, events.RequestSent, events.Checked, events.QuestionAsked)

Watcher = Callable[[Span], object]


def spans_of(moments: Iterable[Moment]) -> list[Span]:
    spans: list[Span] = []
    tracker = Tracker(spans.append, lambda span: None)
    for moment in moments:
        tracker.take(moment)
    tracker.finish()
    return spans


class Tracker:
    """Each span is `opened` after its parent, and `closed` once."""

    def __init__(self, opened: Watcher, closed: Watcher) -> None:
        self._opened, self._closed = opened, closed
        self._lanes = {"": _Lane(opened, closed)}
        self._latest = 0.0

    def take(self, moment: Moment) -> None:
        event, lane = moment.event, self._lanes.get(moment.agent)
        if not lane:
            return
        if not moment.agent and isinstance(event, events.RunStarted | events.Forked):
            self.finish("forked" if isinstance(event, events.Forked) else "unfinished")
        lane.now = moment
        match event:
            case events.AgentStarted(agent_id, label, expert):
                above = self._lanes.get(event.parent_id, lane)
                child = self._lanes.setdefault(agent_id, _Lane(self._opened, self._closed))
                child.now = moment._replace(log=event.session_id, agent=agent_id, step=0)
                child.run = child.open("agent", expert, label, above.calls.get(event.call_id) or above.run)
            case events.AgentEnded(agent_id, status, reason) if agent_id in self._lanes:
                child = self._lanes[agent_id]
                if child.run and not child.run.spent.requests and event.usage.total_tokens:  # its log is gone
                    child.run.spent.add(Charge(event.usage, child.run.name))
                child.end_run(moment.time, _ENDINGS.get(status, "failed"), reason, event)
            case events.RunStarted() | events.Result() if moment.agent:
                pass  # the main log has its start and its end
            case _:
                lane.take(event)
        if not (isinstance(event, _ON_RESUMING) or _is_made_up(event)):
            self._latest = moment.time

    def finish(self, outcome: Outcome = "unfinished") -> None:
        """What is still open ends with the last sign of life."""
        for lane in reversed(self._lanes.values()):
            lane.end_run(self._latest, outcome)


class _Lane:
    """The work of one agent."""

    now: Moment

    def __init__(self, opened: Watcher, closed: Watcher) -> None:
        self._opened, self._closed = opened, closed
        self.run: Span | None = None
        self.calls: dict[str, Span] = {}
        self._open: dict[Span, None] = {}
        self._request: Span | None = None
        self._asides: dict[str, Span] = {}  # by the model
        self._asides_so_far = 0
        self._told: list[events.LoggedEvent] = []
        self._summarizing_since = 0.0
        self._fork_title = ""

    def open(self, kind: Kind, name: str, detail: str = "", parent: Span | None = None, **more: Any) -> Span:
        time, event, log, step, agent = self.now
        fields: dict[str, Any] = {"start": time, "end": time, "log": log, "step": step, "agent": agent} | more
        span = Span(kind=kind, name=name, detail=detail, parent=parent or self.run, opening=event, **fields)
        self._open[span] = None
        self._opened(span)
        return span

    def end_run(self, time: float, outcome: Outcome, reason: str = "", event: events.LoggedEvent | None = None) -> None:
        for span in reversed(list(self._open)):
            if span is self.run:
                span.closing = event
            cut = "interrupted" if outcome == "ok" and span is not self.run else outcome
            self._close(span, cut, reason if span in (self.run, self._request) else "", time)
        self.run, self.calls, self._asides = None, {}, {}

    def take(self, event: events.LoggedEvent) -> None:
        self._end_waits(event)
        if self.run and (charge := Charge.of(event)):
            self.run.spent.add(charge)
        if isinstance(event, events.Briefed | events.UserSaid | events.Noted | events.ToolFinished):
            self._told.append(event)
        self._follow_run(event)
        self._follow_models(event)
        self._follow_calls(event)
        if note := _note_on(event):
            self._past("note", *note, parent=self._request if self._request in self._open else None)

    def _follow_run(self, event: events.LoggedEvent) -> None:
        match event:
            case events.Forked():
                self._fork_title = event.title
            case events.RunStarted(model):
                self.run, self._fork_title = self.open("run", model, self._fork_title), ""
            case events.UserSaid(text) | events.JobStarted(text) if self.run and not self.run.told:
                self.run.detail, self.run.told = self.run.detail or text, (event,)
            case events.UserSaid(text):
                self._past("note", "message", text)
            case events.Result(status):
                self.end_run(self.now.time, _ENDINGS.get(status, "failed"), event.reason, event)
            case events.Compacted(strategy):
                seconds = self.now.time - (self._summarizing_since or self.now.time)
                self._past("compaction", strategy, event.report, seconds=seconds)
            case events.Checked(verdict, command):
                outcome: Outcome = "failed" if verdict == "failed" else "ok"
                detail, reason = command or event.reason, event.reason or some(event.new_failures)
                self._past("check", verdict, detail, seconds=event.duration_ms / 1000, outcome=outcome, reason=reason)

    def _follow_models(self, event: events.LoggedEvent) -> None:
        request = self._request if self._request in self._open else None
        match event:
            case events.RequestSent(model):
                self._close(request, "unfinished")  # the record of its reply is lost
                self._request = self.open("model", model, told=tuple(self._told))
                self._told, self._summarizing_since = [], 0.0
            case events.Replied(reply, duration_ms):
                request = request or self.open("model", reply.model, start=self.now.time - duration_ms / 1000)
                request.detail, request.closing = reply.text.strip(), event
                request.spent.add(Charge(reply.usage, reply.model))
                self._close(request, "interrupted" if reply.stop == "interrupted" else "ok")
            case events.Overflowed(_, tokens, window):
                self._close(request, "failed", f"{tokens:,} tokens do not fit the window of {window:,}.")
            case events.ModelSwitched(cause="outage"):
                self._close(self._asides.pop(event.previous, request), "failed", event.detail)
            case events.Retrying(reason, attempt, _, model):
                own = request if request and request.name == model else None
                self._close(None if own else self._asides.pop(model, None), "failed", reason)
                self.open("retry", f"after try {attempt}", reason, own)
            case events.Consulted(model):
                self._close(self._asides.get(model), "failed")
                self._asides_so_far += 1
                self._asides[model] = self.open("model", model, aside=self._asides_so_far)
            case events.Warned(text) if (model := text.partition(" ")[0]) in self._asides:
                self._close(self._asides.pop(model), "failed", text)
            case events.Spent(usage, model, purpose, agent=""):
                if request and purpose == "unfinished reply":
                    request.spent.add(Charge(usage, model))
                    return
                span = self._asides.pop(model, None) or self.open("cost", model or purpose)
                span.detail, span.closing = purpose, event
                span.spent.add(Charge(usage, model, purpose))
                self._close(span, "ok")
                if purpose == "summary":
                    self._summarizing_since = self._summarizing_since or span.start

    def _follow_calls(self, event: events.LoggedEvent) -> None:
        match event:
            case events.ApprovalRequested(id=asked, call=call) if not _is_relayed(asked):
                self.open("wait", "approval", f"{call.name}: {event.reason}", self.calls.get(call.id))
            case events.QuestionAsked(asked, question, aside=False) if not _is_relayed(asked):
                self.open("wait", "answer", question, next(reversed(self.calls.values()), None))
            case events.ToolDecided(call):
                self.calls[call.id] = self.open("tool", call.name, event.subject)
                if self.run and is_users(call.id) and not self.run.detail:
                    self.run.detail = f"{call.name} {event.subject}"
            case events.ToolFinished(call_id) if span := self.calls.get(call_id):
                span.closing = event
                if not _is_made_up(event):
                    self._finish_call(self.calls.pop(call_id), event)
            case events.HookRan(occasion, hook, _, result, duration_ms, call_id):
                outcomes: dict[str, Outcome] = {"passed": "ok", "blocked": "denied"}
                outcome = outcomes.get(result, "failed")
                self._past("hook", occasion, hook, self.calls.get(call_id), duration_ms / 1000, outcome)
            case events.HostDecided(call_id, host, port, allowed=False):
                self._past("note", "blocked", f"{host}:{port}", self.calls.get(call_id), 0, "denied", event.reason)

    def _finish_call(self, span: Span, finished: events.ToolFinished) -> None:
        if isinstance(decided := span.opening, events.ToolDecided) and not decided.allowed:
            self._close(span, "failed" if decided.decided_by == "validation" else "denied", decided.reason)
        elif finished.is_error:
            self._close(span, "failed", _cause(finished))
        else:
            self._close(span, "ok")

    def _end_waits(self, event: events.LoggedEvent) -> None:
        """The log has no answers, so a wait ends with what follows from one."""
        for span in [span for span in self._open if span.kind in ("wait", "retry")]:
            match span.opening, event:
                case events.Retrying(_, _, seconds), _:
                    if not isinstance(event, events.Spent | events.Titled):
                        self._close(span, "ok", time=min(span.start + seconds, self.now.time))
                case events.ApprovalRequested(_, call), events.ToolDecided() if event.call.id == call.id:
                    self._close(span, "ok" if event.allowed else "denied")
                case events.ApprovalRequested(_, call), events.HostDecided() if event.call_id == call.id:
                    self._close(span, "ok" if event.allowed else "denied")
                case events.QuestionAsked(), events.Result("done"):
                    self._close(span, "ok")
                case events.QuestionAsked(), _ if isinstance(event, _ANSWERED) and not _is_made_up(event):
                    self._close(span, "ok")

    def _past(
        self,
        kind: Kind,
        name: str,
        detail: str,
        parent: Span | None = None,
        seconds: float = 0,
        outcome: Outcome = "ok",
        reason: str = "",
    ) -> None:
        """A span for something that is logged only when it is over."""
        self._close(self.open(kind, name, detail, parent, start=self.now.time - seconds), outcome, reason)

    def _close(self, span: Span | None, outcome: Outcome, reason: str = "", time: float | None = None) -> None:
        if span in self._open:
            del self._open[span]
            span.end = max(span.start, self.now.time if time is None else time)
            span.outcome, span.reason = outcome, reason
            self._closed(span)


def _note_on(event: events.LoggedEvent) -> tuple[str, str] | None:
    match event:
        case events.ModelSwitched():
            return "switch", event.report
        case events.Stripped():
            return "stripped", event.report
        case events.Withdrawn(number):
            return "withdrawn", f"The oldest {count(number, 'attachment')} gave way to words."
        case events.Rewound():
            return "redo" if event.is_redo else "undo", rewind_in_words(event)
        case events.ModeChanged(mode):
            return "mode", mode
        case events.Warned(text, routine=False):
            return "warning", text
    return None


def rewind_in_words(event: events.Rewound) -> str:
    files = count(len(event.paths), "file")
    what = f"the conversation and {files}" if event.conversation else files
    return f"The user {'redid' if event.is_redo else 'undid'} {what}, from prompt {event.to} on."


def _cause(finished: events.ToolFinished) -> str:
    """A command says it last. Other tools say it first, after the mark of outside data if there is one."""
    if isinstance(finished.display, Printed) and finished.display.failure:
        return finished.display.failure
    lines = finished.text.strip().split("\n", 2)
    return lines[1] if finished.foreign and len(lines) > 1 else lines[0]


def _is_made_up(event: events.LoggedEvent) -> bool:
    return isinstance(event, events.ToolFinished) and event.is_error and event.text.startswith(_MADE_UP)


def _is_relayed(request_id: str) -> bool:
    """The main log has a subagent's questions too."""
    return re.match(r"a\d+/", request_id) is not None
