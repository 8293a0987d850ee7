"""The results as a table, and a line of progress."""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from treadle.core.text import count, harmless, one_line
from treadle.evals.reports.phrases import change_of, conclusion_of, summary_of, table_of, tally
from treadle.evals.results import Comparison, Results
from treadle.evals.running import Progress

_MOST_LINES = 12


def as_text(results: Results) -> str:
    parts = [part for side in results.sides for part in _side(side)]
    if results.comparison:
        parts += _compared(results.comparison, is_baseline=not results.versus)
    return harmless("\n\n".join(filter(None, parts))) + "\n"


def progress_line(progress: Progress) -> str:
    attempt = progress.attempt
    turns = f"{count(attempt.turns, 'turn')}, " if attempt.session_id else ""
    side = f" [{one_line(progress.label, 60)}]" if progress.label else ""
    why = "" if attempt.passed else f": {one_line(attempt.fault)}"
    head = f"{progress.done}/{progress.total} {attempt.outcome} {progress.case}{side}"
    return harmless(f"{head} ({turns}{attempt.seconds:.1f} s){why}")


def _side(results: Results) -> Iterator[str]:
    yield "\n".join(filter(None, (results.label, _aligned(table_of(results)))))
    unstarted = [case for case in results.cases if results.stopped and not case.attempts]
    for case in results.cases:
        if not case.passed and (case.attempts or not unstarted):
            lines = case.reason.split("\n")
            if len(lines) > _MOST_LINES:
                lines[2 : 3 - _MOST_LINES] = ["…"]
            attempt = next((one for one in case.attempts if one.outcome == case.outcome), None)
            if attempt and attempt.session_id:
                lines.append(f"treadle trace {attempt.session_id}")
            yield "\n  ".join([f"{case.name}: {case.outcome}", *(line[:400] for line in lines)])
    kept = (f"{case.name} is in {one.folder}" for case in results.cases for one in case.attempts if one.folder)
    yield "\n".join(kept)
    warnings = dict.fromkeys(text for case in results.cases for one in case.attempts for text in one.warnings)
    yield "\n".join(f"Warning: {one_line(text, 300)}" for text in list(warnings)[:5])
    yield "\n".join(summary_of(results))


def _compared(comparison: Comparison, *, is_baseline: bool) -> Iterator[str]:
    pairs = [pair for pair in comparison.cases if not is_baseline or pair.change not in ("same", "not run")]
    names = ("Baseline", "Now") if is_baseline else ("A", "B")
    rows = [[pair.name, tally(*pair.before), tally(*pair.after), change_of(pair)] for pair in pairs]
    yield f"{names[0]}: {comparison.before}\n{names[1]}: {comparison.after}"
    yield _aligned([["Case", *names, "Change"], *rows]) if rows else ""
    conclusion = list(conclusion_of(comparison))
    left_out = sum(pair.change == "not run" for pair in comparison.cases)
    if left_out and is_baseline:
        conclusion.append(f"Not run: {count(left_out, 'case')} of the baseline.")
    yield "\n".join(conclusion)


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    rows = [[harmless(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    padded = ((cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)) for row in rows)
    return "\n".join("  ".join(cells).rstrip() for cells in padded)
