"""The middle layer, where the project's instructions are missing or wrong."""

import os
import re
from collections.abc import Iterator

from treadle.core import events
from treadle.frontends.why import commands, speech
from treadle.frontends.why.findings import Finding, Role, Weight, cite, code, hindrance
from treadle.frontends.why.outcome import Outcome
from treadle.frontends.why.runs import Call

_INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md")
_OTHER_GUIDES = ("CONTRIBUTING.md", "CONVENTIONS.md", "GEMINI.md", "AGENT.md", "agents.md", "claude.md", "STYLE.md")


def missing_instructions(outcome: Outcome) -> Iterator[Finding]:
    run, log, paths = outcome.run, outcome.log, outcome.paths
    if "/" in log.session_id or not run.briefing:  # some subagents go without on purpose
        return
    read = {os.path.basename(call.path) for call in run.calls if not call.failed}
    warned = [at for at, one in run.each(events.Warned) if one.text.startswith("The instructions in ")]
    listing = next((one for one in reversed([*run.so_far(events.Noted)]) if one.event.topic == "files"), None)
    at_top: set[str] = set()
    if listing and not paths.has_instructions:
        at_top = set(re.split(r"^Files: |, ", listing.event.text)) - read
    role = Role.CAUSE if outcome.went_wrong or outcome.unmended else Role.ASIDE
    if warned:
        summary = "Some of the project's instructions did not reach the model."
        remedy = "Mend or shorten that file. `treadle -p /context` shows what the model is given."
        evidence = [cite(log, warned[0])]
    elif listing and (unused := [name for name in _INSTRUCTION_FILES if name in at_top]):
        summary = f"The project has {code(unused[0])}, but the model was not given it."
        remedy = "Check the settings `instructions.enabled` and `instructions.exclude`."
        evidence = [cite(log, listing.at)]
    elif outcome.complaint and speech.states_convention(outcome.complaint.prompt) and not paths.has_instructions:
        summary = "The project has a convention that no instructions tell the model of."
        remedy = "Write it in AGENTS.md, which `treadle -p /init` drafts."
        evidence = []
    elif listing and outcome.went_wrong and (guides := [name for name in _OTHER_GUIDES if name in at_top]):
        summary = f"The project has {code(guides[0])}, but the model was not given it."
        remedy = f"Bring it into AGENTS.md with the line {code('@' + guides[0])}."
        evidence = [cite(log, listing.at)]
        weight = Weight.MEDIUM if outcome.complaint else Weight.LOW
        yield hindrance("missing_instructions", weight, run.start, summary, remedy, [*evidence, *outcome.end_evidence])
        return
    else:
        return
    evidence += outcome.end_evidence
    yield Finding("middle", role, "missing_instructions", Weight.MEDIUM, run.closing - 1, summary, remedy, evidence)


def stale_instructions(outcome: Outcome) -> Iterator[Finding]:
    paths = outcome.paths
    calls, weight = outcome.setbacks(lambda call: paths.is_instructed(paths.missed_by(call)))
    if calls:
        summary = f"The instructions name {code(paths.missed_by(calls[0]))}, which does not exist."
        remedy = "Bring AGENTS.md up to date."
        yield hindrance("stale_instructions", weight, calls[0].at, summary, remedy, outcome.evidence_for(calls))


def guessed_commands(outcome: Outcome) -> Iterator[Finding]:
    """The model tried one way after another to check the project, which no instructions describe."""
    run = outcome.run
    if outcome.paths.has_instructions:
        return

    def is_guess(call: Call) -> bool:
        lacks = commands.finds_no_task(call.text) or commands.missing_program(call.text)
        return call.is_check and bool(lacks) and commands.program_of(call.command) not in outcome.topic

    calls, weight = outcome.setbacks(is_guess)
    programs = {commands.program_of(call.command) for call in calls}
    if len(calls) == 1 and run.changes and not speech.speaks_of_tests(run.prompt):
        return  # a look for tests that nobody asked for, and that there may not be
    if len(programs) > 2 or any(commands.finds_no_task(call.text) for call in calls):
        summary = "No instructions say how this project is built and tested, and the model guessed wrongly."
        remedy = "Put the commands in AGENTS.md, which `treadle -p /init` drafts."
        weight = min(weight, Weight.MEDIUM)
        yield hindrance("missing_instructions", weight, run.start, summary, remedy, outcome.evidence_for(calls))


RULES = (missing_instructions, stale_instructions, guessed_commands)
