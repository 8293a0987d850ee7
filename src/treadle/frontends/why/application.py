"""The application layer: the machine, the settings, the history, and what reaches the screen."""

import re
from collections.abc import Iterator

from treadle.core import events
from treadle.frontends.why import commands, speech
from treadle.frontends.why.findings import Finding, Role, Weight, cite, code, fault, title
from treadle.frontends.why.outcome import Outcome
from treadle.frontends.why.runs import Call

_USUAL_TOOLS = ("Bash", "Read", "Edit", "Write", "Glob", "Grep")
_BAD_SETTING = r"In .{1,500}, .{1,300} is (unknown|not a rule)|The (setting|model in) .{1,500} is not used"
_UNTRUSTED = "as this project is not trusted"
_GARBLED = r"\ufffd{2}|\ufffd.{1,3}\ufffd|锟斤拷|â€|Ã[\x80-\xbf]|[äåæçèé][\x80-\xbf‚-›Œ-Ÿ]{2}"
_RAW_MARKUP = r"\x1b\[|</?think(ing)?>|<\|\w{1,20}\|>"
_LEAKED_CALL = (
    r"<(tool_call|tools>|function_calls|invoke |function=)|\[TOOL_CALLS\]"
    r'|^\s*\{\s*"(name|tool)": ?"\w+",\s*"(argu|para|input)'
)


def _is_acknowledged(outcome: Outcome) -> bool:
    """A failure that the answer passes over is the model's fault first."""
    return speech.mentions_trouble(outcome.run.answer) or not outcome.is_done


def missing_program(outcome: Outcome) -> Iterator[Finding]:
    def lacking(call: Call) -> str:
        if not call.command or not call.decided.allowed:
            return ""
        package = commands.missing_package(call.text)
        return commands.missing_program(call.text) or (package if package not in outcome.paths.modules else "")

    calls, weight = outcome.setbacks(lacking)
    if not calls and outcome.checked and outcome.checked.event.verdict == "failed":
        own_check = (call for call in outcome.run.all_calls if call.id == outcome.checked.event.call_id)
        calls = [call for call in own_check if commands.missing_program(call.text)]
        weight = Weight.HIGH
    if not calls:
        return
    name = lacking(calls[0])
    written = "\n".join(call.arguments for call in outcome.run.calls if call.writes and not call.failed)
    if name not in calls[0].command and re.search(rf"(import|from|require\()\W{{1,3}}{re.escape(name)}\b", written):
        weight = Weight.LOW  # the model may have made it up
    summary = f"The run needed {code(name)}, which is not installed."
    remedy = "Install it, put it on the PATH with the setting `env`, or name the right command in AGENTS.md."
    yield fault("missing_program", weight, calls[0].at, summary, remedy, outcome.evidence_for(calls))


def missing_file(outcome: Outcome) -> Iterator[Finding]:
    paths = outcome.paths

    def is_users(call: Call) -> bool:
        return bool(path := paths.missed_by(call)) and paths.is_users(path) and not paths.exists_elsewhere(path)

    calls, weight = outcome.setbacks(is_users)
    if calls and not speech.asks_whether(outcome.run.prompt) and _is_acknowledged(outcome):
        summary = (
            f"The prompt names {code(paths.missed_by(calls[0]))}, which is not in the folder where the run started."
        )
        remedy = "Check the name, and start in the right folder or add it with `--add-dir`."
        weight = min(weight, Weight.MEDIUM)
        yield fault("missing_file", weight, calls[0].at, summary, remedy, outcome.evidence_for(calls))


def missing_variable(outcome: Outcome) -> Iterator[Finding]:
    calls, weight = outcome.setbacks(lambda call: call.command and commands.missing_variable(call.text))
    if calls and _is_acknowledged(outcome):
        summary = f"A command needed the variable {code(commands.missing_variable(calls[0].text))}, which is not set."
        remedy = "Give it in the setting `env`. If its name looks secret, add that to `sandbox.allowVariables`."
        weight = min(weight, Weight.MEDIUM)
        yield fault("missing_variable", weight, calls[0].at, summary, remedy, outcome.evidence_for(calls))


def missing_tool(outcome: Outcome) -> Iterator[Finding]:
    started = outcome.run.started
    absent = {name for name in _USUAL_TOOLS if name not in (*started.tools, *started.banned)}
    is_own_choice = outcome.run.briefing is not None and outcome.run.briefing.event.style == "small"
    calls, weight = outcome.setbacks(lambda call: call.tool in absent and not is_own_choice)
    remedy = "Add it to `--tools`, or leave that flag out."
    if calls:
        summary = f"The model needed the tool {code(calls[0].tool)}, which this run did not offer."
        yield fault("missing_tool", weight, calls[0].at, summary, remedy, outcome.evidence_for(calls))
    elif {"Bash", "Edit", "Write"} <= absent and outcome.wants_change and outcome.admits_failure:
        summary = f"The model needed the tool {code('Edit')}, which this run did not offer."
        evidence = [cite(outcome.log, outcome.run.start, f"tools: {', '.join(started.tools)}"), *outcome.end_evidence]
        yield fault("missing_tool", Weight.MEDIUM, outcome.run.start, summary, remedy, evidence)


def timed_out(outcome: Outcome) -> Iterator[Finding]:
    calls, weight = outcome.setbacks(lambda call: call.ending.startswith("Timed out"))
    if calls and _is_acknowledged(outcome):
        summary = f"The command {code(calls[0].command)} ran out of time."
        remedy = "Say in the prompt or in AGENTS.md how long it takes, or that it must run in the background."
        weight = min(weight, Weight.MEDIUM)
        yield fault("timed_out", weight, calls[0].at, summary, remedy, outcome.evidence_for(calls))


def crashed_tool(outcome: Outcome) -> Iterator[Finding]:
    calls, weight = outcome.setbacks(lambda call: call.fault == "crash")
    if calls and _is_acknowledged(outcome):
        summary = f"The call {code(title(calls[0]))} raised an exception, in the tool or in an extension."
        remedy = "Mend that code. For a failure that is expected, raise `ToolError` with what to try instead."
        weight = min(weight, Weight.MEDIUM)
        yield fault("crashed_tool", weight, calls[0].at, summary, remedy, outcome.evidence_for(calls))


def ignored_settings(outcome: Outcome) -> Iterator[Finding]:
    """Ignored settings are the cause if what they would have allowed or supplied is then lacking."""
    run, log = outcome.run, outcome.log
    lacking, _ = outcome.setbacks(
        lambda call: (
            (call.is_denied and call.decided.decided_by == "mode") or "mcp__" in call.tool + call.arguments[:80]
        )
    )
    lacking = [call for call in lacking if call.fault != "server"]
    warnings = list(run.so_far(events.Warned) if lacking else run.each(events.Warned))
    for at, warned in reversed(warnings):
        if _UNTRUSTED in warned.text and (lacking or outcome.went_wrong):
            summary = "The project's own settings were not used, as it is not trusted."
            remedy = "Run `treadle trust`, or pass `--trust`."
        elif re.match(_BAD_SETTING, warned.text):
            summary = "A setting is wrong, and was ignored."
            remedy = "Mend it as the warning says. `treadle doctor` shows what is in force."
        else:
            continue
        weight = Weight.LOW if outcome.went_wrong and not lacking else Weight.MEDIUM
        role = Role.CAUSE if lacking else Role.ASIDE
        evidence = [cite(log, at), *outcome.evidence_for(lacking)]
        yield Finding("application", role, "wrong_settings", weight, run.start, summary, remedy, evidence)
        return


def check_not_run(outcome: Outcome) -> Iterator[Finding]:
    if outcome.checked and (call := outcome.futile_check):
        at, checked = outcome.checked
        summary = f"The check {code(checked.command)} could not be run."
        remedy = "Mend it in `--until` or the setting `verify.command`, or raise the setting `verify.timeoutSeconds`."
        yield fault("check_not_run", Weight.HIGH, at, summary, remedy, outcome.evidence_for([call]))


def output_limit(outcome: Outcome) -> Iterator[Finding]:
    run = outcome.run
    cut = [at for at, one in run.each(events.Replied) if one.reply.stop == "length"]
    last_steps = {outcome.log.steps[call.at] for call in outcome.setbacks(lambda call: call.fault == "bad_call")[0]}
    is_fatal = run.result is not None and run.result.fault == "bad_reply" and len(cut) > 1
    if cut and (is_fatal or outcome.log.steps[cut[-1]] in last_steps):
        summary = "The model's replies ran into the limit on their length."
        remedy = "Raise the setting `request.maxTokens`, or lower `--effort`."
        evidence = [*(cite(outcome.log, at) for at in cut[-2:]), *outcome.end_evidence]
        role = Role.ENDING if is_fatal else Role.CAUSE
        yield Finding("application", role, "output_limit", Weight.HIGH, cut[0], summary, remedy, evidence)


def lost_history(outcome: Outcome) -> Iterator[Finding]:
    run, log = outcome.run, outcome.log
    is_missed = speech.says_forgotten(run.answer) or outcome.admits_failure or speech.asks_back(run.answer)
    # A half-written line at the end of a run is what a killed process leaves.
    cut_short = {one.end for one in log.runs if not one.result}
    if damage := [(at, one) for at, one in log.damage if at <= run.end and at not in cut_short]:
        summary = "The log is damaged, so a part of the history is lost or was changed."
        remedy = "`treadle audit --verify` names the lines. Say again what is missing, or start a new session."
        evidence = [cite(log, min(at, len(log.events) - 1), str(one)) for at, one in damage[:2]]
        role = Role.CAUSE if is_missed else Role.ASIDE
        yield Finding("application", role, "lost_history", Weight.HIGH, run.start, summary, remedy, evidence)
    elif run.answer and not run.changes and "/" not in log.session_id and _starts_afresh(outcome):
        refers_back = speech.refers_back(run.prompt)
        is_forgotten = speech.says_forgotten(run.answer)
        if (refers_back and is_missed and not outcome.unmended) or (is_forgotten and not run.calls):
            summary = "The prompt builds on an earlier conversation, which this session does not have."
            remedy = "Go on with that one by `--continue` or `--resume`. In a program, keep one `Session`."
            evidence = [cite(log, run.opening), *outcome.end_evidence]
            yield fault("lost_history", Weight.MEDIUM, run.start, summary, remedy, evidence)


def _starts_afresh(outcome: Outcome) -> bool:
    run = outcome.run
    if any(run.so_far(events.Compacted)):
        return False
    return run.number == 1 or any(one.conversation for _, one in run.so_far(events.Rewound))


def shown_wrongly(outcome: Outcome) -> Iterator[Finding]:
    run = outcome.run
    prose = re.sub(r"(?s)```.*?(```|$)|`[^`\n]*`", "", run.answer[:20_000])
    is_noticed = speech.says_garbled(run.answer + (outcome.complaint.prompt if outcome.complaint else ""))
    garbled = [call for call in run.calls[-20:] if re.search(_GARBLED, call.text)]
    is_last = bool(garbled) and garbled[-1] is run.calls[-1] and not run.changes  # what the answer rests on
    is_garbled = re.search(_GARBLED, prose) or (garbled and (is_noticed or outcome.went_wrong or is_last))
    if re.search(_LEAKED_CALL, prose) and not re.search(_LEAKED_CALL, run.prompt[:20_000]):
        summary = "The last reply holds a call as plain text, which was shown as the answer and never run."
        remedy = (
            "Turn on tool calling in the model's server, or check the provider's `wire` in the setting `providers`."
        )
        yield fault("bad_reply", Weight.HIGH, run.closing, summary, remedy, outcome.end_evidence)
    elif re.search(_RAW_MARKUP, prose) and not re.search(_RAW_MARKUP, run.prompt[:20_000]):
        summary = "The answer was shown with markup that is not meant for a reader."
        remedy = "Check the chat template of the model's server, and the model's profile in the setting `models`."
        yield fault("shown_wrongly", Weight.MEDIUM, run.closing, summary, remedy, outcome.end_evidence)
    elif is_garbled and not outcome.is_verified and not re.search(_GARBLED, run.prompt[:20_000]):
        summary = "Text was decoded in the wrong encoding, and shown garbled."
        remedy = "Have the program print UTF-8, as with `LANG` in the setting `env`."
        onset = garbled[0].at if garbled else run.closing
        weight = Weight.MEDIUM if is_noticed or run.answer else Weight.LOW
        yield fault("shown_wrongly", weight, onset, summary, remedy, outcome.evidence_for(garbled))
    elif run.answer and outcome.complaint and speech.complains_of_display(outcome.complaint.prompt, run.answer):
        summary = "The answer is sound in the log, but the next prompt says that it was shown wrongly."
        remedy = "Check how your program or terminal draws Markdown and UTF-8, or ask for plain text."
        yield fault("shown_wrongly", Weight.MEDIUM, run.closing, summary, remedy, outcome.end_evidence)


RULES = (
    ignored_settings,
    missing_program,
    missing_file,
    missing_variable,
    missing_tool,
    timed_out,
    crashed_tool,
    check_not_run,
    output_limit,
    lost_history,
    shown_wrongly,
)
