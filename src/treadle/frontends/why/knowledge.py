"""The middle layer, where it decides what the model gets to know: cuts, compaction and search."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from treadle.core import events
from treadle.core.display import Summary
from treadle.core.messages import Turn
from treadle.core.window import call_as_text
from treadle.engine.history import History
from treadle.frontends.why import commands, speech
from treadle.frontends.why.findings import Finding, Weight, cite, cite_calls, hindrance
from treadle.frontends.why.outcome import Outcome
from treadle.frontends.why.runs import Call

_CUT = r"\[Cut: the whole is [^\]\n]{0,600}?(output-[0-9a-f]{8}\.txt)|\[Cut: the (?:whole|line)"
_PAGED = r"\[Lines 1-\d+ of \d+\. For more"
_MOST_CUTS = 5  # the latest, whose saved outputs are searched
_LARGEST_OUTPUT = 2_000_000  # bytes of each
_MOST_LINES = 3  # that can hold a fact; a term in more of them tells nothing apart
_ERROR = r"(?m)^.{0,200}\b(ERROR|FATAL|FAILED|[Ee]rror:).*"
_NOTHING = {Summary("no matches"), Summary("no files"), Summary("no hits")}
_EMPTY = ("[]", "{}", "null")  # from a tool of the user's


def is_cut(call: Call) -> bool:
    return bool(re.search(_CUT, call.text) or re.search(_PAGED, call.text[-100:]))


def cut_output(outcome: Outcome) -> Iterator[Finding]:
    run = outcome.run
    cuts = [(call, found[1] or "") for call in run.calls if (found := re.search(_CUT, call.text))]
    cuts += ((call, "") for call in run.calls if "limit" not in call.input and re.search(_PAGED, call.text[-100:]))
    if outcome.is_verified:
        return
    for call, blob in sorted(cuts, key=lambda cut: -cut[0].at)[:_MOST_CUTS]:
        later = [one for one in run.calls if one.at > call.at and not one.failed]
        if any(blob in one.arguments if blob else one.path == call.path for one in later):
            continue  # the model went back for the rest
        whole = _saved(outcome.log.blobs / blob) if blob else ""
        known = "\n".join(one.text for one in [call, *later])
        is_denied = _denies_unseen(known + call.arguments, outcome)
        fact = _fact_in(whole, f"{known}\n{run.answer}", outcome, is_missed=outcome.went_wrong or is_denied)
        is_missed = outcome.went_wrong or speech.says_not_found(run.answer) or is_denied
        is_about_errors = outcome.went_wrong or call.failed or speech.asks_about_failure(run.prompt)
        if not fact and is_about_errors and not re.search(_ERROR, known):
            fact = next((line[0] for line in re.finditer(_ERROR, whole) if line[0] not in call.text), "")
        weight = Weight.NONE
        if fact:
            weight = Weight.HIGH if is_missed else Weight.MEDIUM
        elif is_missed and (outcome.went_wrong or not blob):
            weight = Weight.MEDIUM if outcome.is_done and not later else Weight.LOW
        if weight:
            summary = "An output was cut, and the model never read the rest, which may hold what it needed."
            remedy = "Ask for less output, as through `grep` or `tail`, or tell the model to search the saved output."
            left_out = [cite(outcome.log, call.at, f"[cut] {fact}")] if fact else []
            evidence = [*cite_calls(outcome.log, [call]), *left_out, *outcome.end_evidence]
            yield hindrance("cut_output", weight, call.at, summary, remedy, evidence)
            return


def _denies_unseen(known: str, outcome: Outcome) -> bool:
    """Whether the answer is that a thing which the prompt takes to be there, and the model never saw, is not."""
    run, folded = outcome.run, known.lower()
    if run.changes or speech.asks_whether(run.prompt) or not speech.says_absent(run.answer):
        return False
    denials = " ".join(filter(speech.says_absent, speech.sentences(run.answer)))
    return any(term not in folded for term in speech.key_terms(denials) & outcome.topic)


def _saved(path: Path) -> str:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(_LARGEST_OUTPUT).decode(errors="replace")
    return ""


def _fact_in(lost: str, known: str, outcome: Outcome, *, is_missed: bool) -> str:
    """A line that is about the prompt as few others are, and that says something which is not `known`."""
    topic = sorted(outcome.topic, key=lambda term: (-len(term), term))[:20]
    folded = lost.lower()
    rare = [term for term in topic if 0 < folded.count(term) <= _MOST_LINES]
    if not rare:
        return ""
    lines = (line for line in lost.split("\n") if any(term in line.lower() for term in rare))
    setting = rf"(?i)({'|'.join(rare)})\W{{0,2}}([=:：]| is |是)"  # the term, and then its value
    scores = {line: len(speech.key_terms(line) & outcome.topic) + bool(re.search(setting, line)) for line in lines}
    for line in sorted(scores, key=lambda line: -scores[line]):
        values = re.findall(r"[A-Za-z0-9][\w.-]+\w", re.sub(r"^\d+\t", "", line[:300]), re.ASCII)
        news = [value for value in values if not speech.key_terms(value) & outcome.topic]
        news = [value for value in news if re.search(r"\d", value)] or news[-1:]
        if scores[line] >= (1 if is_missed else 2) and news and not any(value in known for value in news):
            return re.sub(r"^\d+\t", "", line)
    return ""


def compacted_away(outcome: Outcome) -> Iterator[Finding]:
    run, log = outcome.run, outcome.log
    compactions = [at for at, _ in run.so_far(events.Compacted) if at < run.closing]
    if not compactions or outcome.is_verified:
        return
    known = _still_known(outcome)
    earlier = (call for one in log.runs[: run.number] for call in one.calls if call.at < compactions[-1])
    lost = [call for call in earlier if not call.failed and known.get(call.id) != call.text]
    line, source, weight = _loss_in(lost, "\n".join(known.values()), compactions, outcome)
    if weight:
        remedy = "Raise the setting `compaction.threshold` or `contextWindow`, or put what must last in AGENTS.md."
        summary = "A compaction took away something that the model still needed."
        at = next(at for at in compactions if not source or at > source.at)
        evidence = []
        if source:
            evidence = [cite(log, source.at, line)] if line else cite_calls(log, [source])
        evidence += [cite(log, at), *outcome.end_evidence]
        yield hindrance("compacted_away", weight, max(at, run.start), summary, remedy, evidence)


def _still_known(outcome: Outcome) -> dict[str, str]:
    """What the model could see at the end: each result by its call's id, and all else under no name."""
    history = History(outcome.log.events[: outcome.run.closing])
    known: dict[str, str] = {}
    others: list[str] = []
    for message in (*history.messages, history.next_turn()):
        if isinstance(message, Turn):
            known |= {result.call_id: result.text for result in message.results}
            others += message.texts
        else:
            others += (message.text, *map(call_as_text, message.calls))
    return known | {"": "\n".join(others)}


def _loss_in(lost: list[Call], known: str, compactions: list[int], outcome: Outcome) -> tuple[str, Call | None, Weight]:
    """The line that was needed, the call that had brought it, and how sure that is."""
    run = outcome.run
    is_forgotten = speech.says_forgotten(run.answer)
    is_missed = outcome.went_wrong or is_forgotten
    # After long work, some line of all that was read is bound to look needed.
    is_short = len(run.changed_paths) <= 1 and not outcome.failing_checks
    gone = "\n".join(one.text for one in lost)
    if (is_forgotten or is_short) and (fact := _fact_in(gone, known, outcome, is_missed=outcome.went_wrong)):
        return fact, next(call for call in lost if fact in call.text), Weight.HIGH if is_missed else Weight.MEDIUM
    by_name = {os.path.basename(call.path): call for call in lost if call.path}
    last_seen = {call.path: call.at for call in run.calls if call.path and not call.failed}
    for call in outcome.setbacks(lambda call: call.fault in ("no_text", "no_path"))[0]:
        seen = by_name.get(os.path.basename(call.path))
        if seen and call.at > compactions[0] and last_seen.get(seen.path, seen.at) == seen.at:
            return "", seen, Weight.MEDIUM
    if is_forgotten:
        return "", None, Weight.MEDIUM
    if not outcome.went_wrong:
        return "", None, Weight.NONE
    idle = [call for call in lost if call.at > max(outcome.last_change, run.start)]
    times = Counter((call.tool, call.arguments) for call in idle)
    again = next((call for call in idle if times[call.tool, call.arguments] > 1), None)
    if again and sum(at > again.at for at in compactions) > 1:  # it reads, forgets, and reads again
        return "", again, Weight.MEDIUM
    return "", None, Weight.MEDIUM if outcome.is_done and is_short and not outcome.unmended else Weight.LOW


def retrieval_miss(outcome: Outcome) -> Iterator[Finding]:
    run = outcome.run
    searches = [call for call in run.calls if _is_search(call)]
    if not searches or run.changes or (speech.asks_whether(run.prompt) and not outcome.complaint):
        return
    found_at = max((call.at for call in run.calls if not call.failed and not _is_search(call)), default=-1)
    misses = [call for call in searches if _finds_nothing(call)]
    has_seen_nothing = len(misses) == len(run.calls)  # so a "there is none" cannot describe what was found
    is_denied = speech.says_not_found(run.answer) or (has_seen_nothing and speech.says_absent(run.answer))
    gives_up = is_denied or bool(outcome.complaint)
    is_empty_handed = found_at < 0
    ends_in_a_miss = bool(misses) and misses[-1] is searches[-1] and misses[-1].at > found_at
    has_tried_much = ends_in_a_miss and len({call.arguments for call in misses}) > 2
    is_missed = outcome.went_wrong or is_empty_handed or (ends_in_a_miss and outcome.wants_change)
    if (gives_up and is_missed) or (has_tried_much and (outcome.went_wrong or has_seen_nothing)):
        summary = "The searches did not turn up what the task is about."
        remedy = "Name the file with an @, or see what `treadle index search` finds. Ignored files are skipped."
        calls = misses or searches
        yield hindrance("retrieval_miss", Weight.MEDIUM, calls[0].at, summary, remedy, outcome.evidence_for(calls))


def _is_search(call: Call) -> bool:
    if call.command:
        return call.decided.allowed and commands.program_of(call.command) in ("grep", "rg", "find")
    return not call.failed and bool(call.input.keys() & {"pattern", "query"}) and "\nInput: " not in call.text


def _finds_nothing(call: Call) -> bool:
    if call.command:
        return call.text in ("[Exit code 1]", "[Succeeded, with no output]")
    return call.text in _EMPTY or (isinstance(call.result.display, Summary) and call.result.display in _NOTHING)


RULES = (cut_output, compacted_away, retrieval_miss)
