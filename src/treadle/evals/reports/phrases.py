"""What the table and the page both say."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from treadle.core.messages import Usage
from treadle.core.spending import dollars
from treadle.core.text import count
from treadle.evals.results import Attempt, CaseResult, Comparison, Pair, Results


def cost_of(usage: Usage, among: int = 1) -> str:
    return "?" if usage.cost_usd is None else dollars(usage.cost_usd / among)


def tally(passes: int, graded: int) -> str:
    return f"{passes}/{graded}" if graded else "-"


def change_of(pair: Pair) -> str:
    return f"{pair.change}, case edited" if pair.was_edited else pair.change


def scores_of(attempts: Sequence[Attempt]) -> str:
    """The mean for each criterion."""
    scores: dict[str, list[int]] = {}
    for score in (score for attempt in attempts for verdict in attempt.assertions for score in verdict.scores):
        scores.setdefault(score.criterion, []).append(score.score)
    return ", ".join(f"{name} {round(fmean(given), 1):g}" for name, given in scores.items())


def table_of(results: Results) -> list[list[str]]:
    """A row of headings, and one for each case. The figures are means."""
    rows = [_cells(case) for case in results.cases]
    headings = ["Case", "Result"]
    if not results.checks_cases:
        if results.repeat > 1:
            headings += ["Passes", "Rate (95%)"]
        headings += ["Turns", "Seconds", "Tokens", "Cost"]
        if any(row.get("A model's scores") for row in rows):
            headings.append("A model's scores")
    return [headings, *([row.get(heading, "") for heading in headings] for row in rows)]


def summary_of(results: Results) -> Iterator[str]:
    totals = results.summary
    attempts = [one for case in results.cases for one in case.attempts]
    others = {"failed": totals.failed, "with an error": totals.errors, "skipped": totals.skipped}
    counts = [f"{totals.passed:,} passed", *(f"{number:,} {word}" for word, number in others.items() if number)]
    yield f"{', '.join(counts)}, of {count(len(results.cases), 'case')} in {totals.seconds:,.1f} s."
    if rate := totals.pass_rate:
        over = count(sum(case.graded > 0 for case in results.cases), "case")
        repeats = " Repeats of one case are not counted as more cases." if results.repeat > 1 else ""
        yield f"Pass rate {rate.value:.0%} over {over} (95% interval: {rate.low:.0%} to {rate.high:.0%}).{repeats}"
    errors = sum(one.outcome == "error" for one in attempts)
    if errors and not results.checks_cases:
        yield f"Left out of the rates: {count(errors, 'attempt')} with an error, which is not the agent's failure."
    if totals.usage.total_tokens:
        cost = "an unknown price" if totals.usage.cost_usd is None else cost_of(totals.usage)
        yield f"The agent took {totals.usage.total_tokens:,} tokens, at {cost}."
    if judges := {verdict.judged_by_model for one in attempts for verdict in one.assertions if verdict.scores}:
        own = " It judged its own work; --judge names another." if any(one.model in judges for one in attempts) else ""
        cost = "" if totals.judge_usage.cost_usd is None else f", at {cost_of(totals.judge_usage)}"
        yield f"The scores, from 1 to 5, are the opinion of the model {', '.join(sorted(judges))}{cost}.{own}"
    if results.stopped:
        yield f"Stopped early. {results.stopped}"


def conclusion_of(comparison: Comparison) -> Iterator[str]:
    if not (comparison.before_rate and comparison.after_rate):
        yield "No case was graded on both sides."
        return
    changes: list[str] = [pair.change for pair in comparison.cases]
    better = changes.count("better")
    worse = sum(map(changes.count, ("worse", "regressed")))
    same = changes.count("same")
    rates = f"from {comparison.before_rate} to {comparison.after_rate}"
    yield f"On {count(better + worse + same, 'case')}, the pass rate goes {rates}: {better} better, {worse} worse."
    test = f"paired test, p {'< 0.001' if comparison.p_value < 0.001 else f'= {comparison.p_value:.3f}'}"
    if better or worse:
        yield f"The difference {'could be' if comparison.could_be_chance else 'is unlikely to be'} chance ({test})."
    if comparison.regressed:
        clear = changes.count("regressed")
        yield f"{count(clear, 'case')} regressed." if clear else "The cases regressed as a whole."


def _cells(case: CaseResult) -> dict[str, str]:
    cells = {"Case": case.name, "Result": case.outcome, "A model's scores": scores_of(case.attempts)}
    if rate := case.pass_rate:
        cells |= {"Passes": tally(case.passes, case.graded), "Rate (95%)": str(rate)}
    if made := [one for one in case.attempts if one.outcome in ("passed", "failed")]:
        usage = sum((one.usage for one in made), Usage())
        cells["Turns"] = f"{round(fmean(one.turns for one in made), 1):g}"
        cells["Seconds"] = f"{fmean(one.seconds for one in made):,.1f}"
        cells |= {"Tokens": f"{usage.total_tokens // len(made):,}", "Cost": cost_of(usage, len(made))}
    return cells
