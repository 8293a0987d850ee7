"""A model's reading of a run. It changes nothing of what the rules say, and its citations are checked."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec import Struct

from treadle.app.language import tr
from treadle.core import events
from treadle.core.commands import Job
from treadle.core.context import Context
from treadle.core.errors import TreadleError
from treadle.core.prompts import sections
from treadle.core.secrets import Redactor
from treadle.core.teams import Task
from treadle.core.text import fair_share
from treadle.core.window import call_as_text
from treadle.engine.session import Session
from treadle.frontends.why.findings import Evidence, cite, gist
from treadle.frontends.why.runs import Log, Run
from treadle.frontends.why.showing import LAYERS, Line, evidence_lines

_MOST_CHARACTERS = 120_000
_SHORTEST_LINE = 200
_LONGEST_LINE = 4_000
_SHORTEST_QUOTE = 4
_LEFT_OUT = (events.RequestSent, events.ToolDecided, events.Briefed, events.SessionStarted, events.RunStarted)


class Citation(Struct):
    label: str
    quote: str


class Answer(Struct):
    explanation: str
    citations: list[Citation]
    layer: Literal["model", "middle", "application", "none"]
    remedy: str


class _Entry(NamedTuple):
    """One event as the model is shown it."""

    log: Log
    at: int
    text: str


class Reading(Struct, frozen=True):
    model: str
    layer: str
    explanation: str
    remedy: str
    evidence: list[Evidence]
    false_citations: int  # which the log does not bear out, and which are left out

    def lines(self) -> Iterator[Line]:
        yield Line("")
        yield Line(tr(f"What follows is a model's reading, by {self.model}, and may be wrong."), "bold")
        yield Line(tr(f"It blames {LAYERS[self.layer]}.") if self.layer in LAYERS else tr("It blames no layer."))
        yield Line(self.explanation)
        yield from evidence_lines(self.evidence)
        if self.false_citations:
            yield Line(tr(f"Citations that the log does not bear out, and that are left out: {self.false_citations}."))
        if self.layer in LAYERS and not self.evidence:
            yield Line(tr("Nothing that it cites supports it."))
        if self.remedy:
            yield Line(f"{tr('Remedy:')} {self.remedy}")


async def read(runs: list[Run], session: Session) -> Reading:
    """`runs` are the main agent's and its subagents'. The request is logged, and paid for, in `session`."""
    answers: list[Answer] = []
    shown: dict[str, _Entry] = {}

    async def ask(context: Context) -> str:
        shown.update(_digest(runs, min(context.window.size, _MOST_CHARACTERS)))  # a character is a token at most
        log = "\n".join(f"[{label}] {entry.text}" for label, entry in shown.items())
        prompt = f"{sections(__file__)['Reading']}\n\n<log>\n{log.replace('</log', '&lt;/log')}\n</log>"
        outcome = await context.delegate(Task(prompt, "reading", tools=(), output=Answer))
        if outcome.status != "done":
            raise TreadleError(outcome.reason)
        answers.append(outcome.output)
        return ""

    async with session:
        model = session.overview.model
        *_, result = [event async for event in session.stream(Job("treadle why", ask))]
    if not answers:
        raise TreadleError(f"{model} gave no reading. {result.reason if isinstance(result, events.Result) else ''}")
    answer = answers[0]
    evidence = []
    for citation in answer.citations:
        found = shown.get(citation.label.strip("[] "))
        quote = " ".join(citation.quote.split())
        if found and len(quote) >= _SHORTEST_QUOTE and quote in found.text:
            evidence.append(cite(found.log, found.at, quote))
    return Reading(
        model, answer.layer, answer.explanation, answer.remedy, evidence, len(answer.citations) - len(evidence)
    )


def _digest(runs: list[Run], room: int) -> dict[str, _Entry]:
    """By label. If there are too many events, the first and the last stay, and the longest texts lose their middle."""
    places = [(run.log, at) for run in runs for at in range(run.start, run.end)]
    told = [(log, at, text) for log, at in places if (text := _in_words(log.events[at]))]
    if len(told) > (most := max(room // _SHORTEST_LINE, 8)):
        told = [*told[: most // 4], *told[most // 4 - most :]]
    cap = min(max(fair_share((len(text) for _, _, text in told), room), _SHORTEST_LINE), _LONGEST_LINE)
    digest = {}
    for log, at, whole in told:
        text = Redactor().redact(whole)
        text = text if len(text) <= cap else f"{text[: cap // 2]} […] {text[-cap // 2 :]}"
        digest[f"{log.session_id.partition('/')[2]}e{at}"] = _Entry(log, at, " ".join(text.split()))
    return digest


def _in_words(event: events.LoggedEvent) -> str:
    kind = type(event).__name__
    match event:
        case events.Replied(reply):
            return " ".join([f"{kind}:", reply.text, *map(call_as_text, reply.calls)])
        case events.ToolFinished():
            return f"{event.tool} {'failed' if event.is_error else 'gave'}: {event.text}"
        case events.Result():
            return f"{kind}: {event.status} {event.reason}"
    return "" if isinstance(event, _LEFT_OUT) or gist(event) in (kind, "") else f"{kind}: {gist(event)}"
