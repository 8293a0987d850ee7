"""The results as one HTML page, with a page for each session's trace in a folder beside it."""

import html
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from treadle.core.errors import TreadleError
from treadle.core.text import count, harmless
from treadle.evals.reports.phrases import change_of, conclusion_of, cost_of, summary_of, table_of, tally
from treadle.evals.results import Attempt, CaseResult, Comparison, Results, Verdict

_MARKS = {"passed": "✓", "failed": "✗", "error": "!", "skipped": "-"}
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_SHOWN_ANSWER = 5_000

Links = Mapping[str, str]
"""To each trace, by its session's id."""


def write_page(results: Results, path: Path, trace_of: Callable[[str], str]) -> None:
    """A session whose log is gone has no link."""
    folder = path.with_name(f"{path.stem}-traces")
    links: dict[str, str] = {}
    attempts = [one for side in results.sides for case in side.cases for one in case.attempts]
    judges = [verdict.session_id for one in attempts for verdict in one.assertions]
    for session_id in (*(one.session_id for one in attempts), *judges):
        if re.fullmatch(r"[\w-]+", session_id):
            with suppress(TreadleError):
                trace = trace_of(session_id)
                folder.mkdir(exist_ok=True)
                (folder / f"{session_id}.html").write_text(trace, encoding="utf-8")
                links[session_id] = quote(f"{folder.name}/{session_id}.html", errors="surrogateescape")
    path.write_text("\n".join(_page(results, links)) + "\n", encoding="utf-8")


def _page(results: Results, links: Links) -> Iterator[str]:
    style = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")
    yield '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
    yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
    yield f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    yield f"<title>Eval: {_text(results.label)}</title><style>{style}</style><h1>Eval results</h1>"
    yield f'<p class="soft">{_text(results.started)}, Treadle {_text(results.treadle_version)}</p>'
    if results.comparison:
        yield from _comparison(results.comparison, ("A", "B") if results.versus else ("Baseline", "Now"))
    for letter, side in zip("AB", results.sides, strict=False):
        prefix = f"{letter}: " if results.versus else ""
        yield f"<h2>{prefix}{_text(side.label or 'The cases')}</h2>"
        yield from _side(side, letter, links)
    yield "</html>"


def _comparison(comparison: Comparison, names: tuple[str, str]) -> Iterator[str]:
    yield "<h2>Case by case</h2>"
    for name, label in zip(names, (comparison.before, comparison.after), strict=True):
        yield f"<p><b>{name}</b>: {_text(label)}</p>"
    yield from (f"<p>{_text(line)}</p>" for line in conclusion_of(comparison))
    rows = (
        [_text(pair.name), tally(*pair.before), tally(*pair.after), _marked(pair.change, change_of(pair))]
        for pair in comparison.cases
    )
    yield from _table(["Case", *names, "Change"], rows)


def _side(results: Results, letter: str, links: Links) -> Iterator[str]:
    outcomes = [case.outcome for case in results.cases]
    parts = (f'<i class="{one}" style="flex: {outcomes.count(one)}"></i>' for one in _MARKS if one in outcomes)
    yield f'<div class="bar">{"".join(parts)}</div>'
    yield from (f"<p>{_text(line)}</p>" for line in summary_of(results))
    headings, *rows = table_of(results)
    cells = (
        [f'<a href="#{letter}{at}">{_text(name)}</a>', _marked(outcome, outcome), *map(_text, figures)]
        for at, (name, outcome, *figures) in enumerate(rows)
    )
    yield from _table(headings, cells)
    for at, case in enumerate(results.cases):
        yield from _case(case, f"{letter}{at}", links)


def _case(case: CaseResult, anchor: str, links: Links) -> Iterator[str]:
    yield "<details open>" if case.outcome in ("failed", "error") else "<details>"
    tags = f'<span class="soft">{_text(", ".join(case.tags))}</span>'
    yield f"<summary>{_marked(case.outcome, _MARKS[case.outcome])} <b>{_text(case.name)}</b> {tags}</summary>"
    yield f'<div id="{anchor}">'  # inside, so that a link to it opens the case
    for attempt in case.attempts:
        yield from _attempt(attempt, links)
    yield f"{'' if case.attempts else _text(case.reason)}</div></details>"


def _attempt(attempt: Attempt, links: Links) -> Iterator[str]:
    facts = ["" if attempt.status in ("done", "error") else attempt.status, f"{attempt.seconds:.1f} s"]
    if attempt.session_id:
        facts += [count(attempt.turns, "turn"), count(attempt.tool_calls, "call")]
        facts += [count(attempt.usage.total_tokens, "token"), cost_of(attempt.usage)]
    about = f'<span class="soft">{_text(", ".join(filter(None, facts)))}</span>'
    link = _link(attempt.session_id, "Trace", links)
    yield f'<div class="attempt"><p>{_marked(attempt.outcome, attempt.outcome)} {about} {link}</p>'
    yield from (f"<pre>{_text(text)}</pre>" for text in (attempt.reason, *attempt.warnings) if text)
    yield f"<ul>{''.join(_verdict(one, links) for one in attempt.assertions)}</ul>"
    if answer := attempt.answer:
        shown = f"{answer[:_SHOWN_ANSWER]}…" if len(answer) > _SHOWN_ANSWER else answer
        yield f'<p class="soft">Answer</p><pre>{_text(shown)}</pre>'
    yield "</div>"


def _verdict(verdict: Verdict, links: Links) -> str:
    parts = [_marked(verdict.outcome, _MARKS[verdict.outcome]), f"<code>{_text(verdict.assertion)}</code>"]
    if verdict.judged_by_model:
        parts.append(f'<span class="soft">judged by the model {_text(verdict.judged_by_model)}</span>')
        parts.append(_link(verdict.session_id, "Its trace", links))
    if verdict.scores:
        scores = (f"<li><b>{_text(one.criterion)} {one.score}/5</b> {_text(one.reason)}</li>" for one in verdict.scores)
        parts.append(f"<ul>{''.join(scores)}</ul>")
    elif verdict.detail:
        parts.append(f"<pre>{_text(verdict.detail)}</pre>")
    return f"<li>{' '.join(parts)}</li>"


def _table(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> Iterator[str]:
    yield '<div class="wide"><table><tr>' + "".join(f"<th>{_text(one)}</th>" for one in headings) + "</tr>"
    yield from ("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows)
    yield "</table></div>"


def _link(session_id: str, words: str, links: Links) -> str:
    return f'<a href="{links[session_id]}">{words}</a>' if session_id in links else ""


def _marked(kind: str, words: str) -> str:
    return f'<b class="{kind}">{_text(words)}</b>'


def _text(text: str) -> str:
    return html.escape(harmless(text))
