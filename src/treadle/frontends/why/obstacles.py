"""The middle layer, where it stands between the model and its tools: rules, hooks, the sandbox and servers."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator

from treadle.core import events
from treadle.core.effects import Connect, Unknown
from treadle.frontends.why import speech
from treadle.frontends.why.findings import MEND_HOOK, Finding, Weight, cite, code, hindrance, title
from treadle.frontends.why.outcome import Outcome
from treadle.frontends.why.runs import Call

_FEWEST_TERMS = 4  # in a description that says enough
_SERVER_TOOL = r"mcp__(.+?)__"
_DEFINITION = r"(?m)^([\w-]{1,80}): (.*)\nInput: "  # as ToolSearch gives it


def denial(outcome: Outcome) -> Iterator[Finding]:
    calls, weight = outcome.setbacks(lambda call: call.is_denied and not outcome.paths.missed_by(call))
    if not calls:
        return
    call, evidence = calls[0], outcome.evidence_for(calls)
    what = code(title(call))
    by = call.decided.decided_by
    mode = outcome.run.started.mode
    only_reads = by == "role" and call.decided.reason.endswith("This agent only reads.")
    if (only_reads or mode == "plan") and not outcome.went_wrong and not speech.claims_work(outcome.run.answer):
        return  # it was meant only to read, and did
    rule = "permission"
    summary = f"The call {what} was denied, and the run did not get past that."
    if by == "hook":
        rule = "hook"
        summary = f"A hook refused the call {what}, and the run did not get past that."
        remedy = MEND_HOOK
        hooks = [at for at, one in outcome.run.each(events.HookRan) if one.call_id == call.id]
        evidence = [*(cite(outcome.log, at) for at in hooks[-1:]), *evidence]
    elif by == "rule":
        remedy = "See the rule with `treadle permissions list`, and take it away with `treadle permissions remove`."
    elif by == "user":
        remedy = "It was refused when it asked. Approve it next time, or say in the prompt what to do instead."
    elif only_reads:
        remedy = "That agent only reads. Give the task to one that may write, such as `general-purpose`."
    elif by == "role":
        remedy = (
            "The session works for a user, who cannot approve this. The operator grants more in the setting `roles`."
        )
    elif "Plan mode" in call.decided.reason:
        remedy = "Leave plan mode, as with `--permission-mode acceptEdits`."
    elif call.path and outcome.run.relative(call.path).startswith("/"):
        remedy = "That file is outside the project. Add its folder with `--add-dir`."
    else:
        remedy = f"Allow it with {code(f'--allowedTools {_rule_for(call)}')}, or choose another `--permission-mode`."
    yield hindrance(rule, weight, call.at, summary, remedy, evidence)


def _rule_for(call: Call) -> str:
    if host := next((one.host for one in call.decided.effects if isinstance(one, Connect) and not one.fixed), ""):
        return shlex.quote(f"WebFetch(domain:{host})")
    if not call.command:
        return shlex.quote(call.tool)
    start = re.match(r"[\w./-]+( (?:-m \w+|[a-z]+(?= |$)))?", re.sub(r"^cd \S+ && ", "", call.command.strip()))
    return shlex.quote(f"{call.tool}({start[0]} *)" if start else call.tool)


def banned_tool(outcome: Outcome) -> Iterator[Finding]:
    started = outcome.run.started
    calls, weight = outcome.setbacks(lambda call: call.tool in started.banned and call.fault == "bad_call")
    remedy = "Take it out of `--disallowedTools`, or find its rule with `treadle permissions list`."
    if calls:
        summary = f"The model needed the tool {code(calls[0].tool)}, which a deny rule hides."
        yield hindrance("permission", weight, calls[0].at, summary, remedy, outcome.evidence_for(calls))
    elif started.banned and outcome.admits_failure and not outcome.unmended and "/" not in outcome.log.session_id:
        summary = f"The model needed the tool {code(started.banned[0])}, which a deny rule hides."
        evidence = [cite(outcome.log, outcome.run.start, f"banned: {', '.join(started.banned)}"), *outcome.end_evidence]
        weight = Weight.MEDIUM if re.search("(?i)tool|工具", outcome.run.answer) else Weight.LOW
        yield hindrance("permission", weight, outcome.run.start, summary, remedy, evidence)


def sandbox(outcome: Outcome) -> Iterator[Finding]:
    def is_blocked(call: Call) -> bool:
        return call.id in refused or (call.fault == "sandbox" and call.ending != "Exit code 126")  # not executable

    refused = {one.call_id: (at, one) for at, one in outcome.run.each(events.HostDecided) if not one.allowed}
    calls, weight = outcome.setbacks(is_blocked)
    if not calls and outcome.went_wrong:  # the command may have hidden its failure
        calls = [call for call in outcome.run.calls[-3:] if is_blocked(call) and not call.failed]
        weight = Weight.MEDIUM
    if not calls:
        return
    evidence = outcome.evidence_for(calls)
    if calls[0].id in refused:
        at, decided = refused[calls[0].id]
        summary = f"A connection to {code(decided.host)} was blocked."
        remedy = "Add the host to the setting `sandbox.network.allowedDomains`, and see that no rule denies it."
        yield hindrance("sandbox", weight, calls[0].at, summary, remedy, [cite(outcome.log, at), *evidence])
        return
    if "sandbox.network" in calls[0].text[-600:]:
        summary = "A command could not reach the network from the sandbox."
        remedy = "Open the port with the setting `sandbox.network.localPorts`, or use `sandbox.excludedCommands`."
    else:
        summary = "The sandbox kept a command from a file."
        remedy = "Add the folder with `--add-dir`, or to the setting `sandbox.filesystem.allowWrite`."
    is_sure = re.search("Read-only file system|sandbox (blocked|does not allow)", calls[0].text[-4_000:])
    if not is_sure:
        weight = min(weight, Weight.MEDIUM)
    yield hindrance("sandbox", weight, calls[0].at, summary, remedy, evidence)


def stop_hook(outcome: Outcome) -> Iterator[Finding]:
    """A Stop hook that never let the model finish."""
    ran = [one for one in outcome.run.each(events.HookRan) if one.event.event in ("Stop", "SubagentStop")]
    if len(ran) > 1 and all(one.outcome == "blocked" for _, one in ran):
        summary = f"The hook {code(ran[-1].event.hook)} objected each time that the model wanted to finish."
        evidence = [cite(outcome.log, ran[0].at), cite(outcome.log, ran[-1].at), *outcome.end_evidence]
        yield hindrance("hook", Weight.MEDIUM, ran[-1].at, summary, MEND_HOOK, evidence)


def dead_server(outcome: Outcome) -> Iterator[Finding]:
    run = outcome.run
    calls, weight = outcome.setbacks(lambda call: call.fault == "server")
    warned = ((at, re.match(r"The MCP server (\S+) failed\.", one.text)) for at, one in run.each(events.Warned))
    dead = {found[1]: at for at, found in warned if found}
    dead = {name: run.start for name, state in run.started.servers.items() if state in ("failed", "needs-auth")} | dead
    if calls:
        name = found[1] if (found := re.match(_SERVER_TOOL, calls[0].tool)) else str(calls[0].input.get("server"))
        onset, evidence = calls[0].at, outcome.evidence_for(calls)
    elif gone := [name for name in dead if not _has_answered(name, outcome)]:
        sought = " ".join([run.prompt, run.answer, *(call.arguments for call in outcome.unmended[-10:])])
        named = [name for name in gone if re.search(rf"(?ia)\bmcp|\b{re.escape(name)}\b", sought)]
        name = (named or gone)[0]
        is_missed = outcome.went_wrong or (speech.mentions_trouble(run.answer) and not run.changes)
        onset = dead[name]
        weight = Weight.LOW if outcome.went_wrong else Weight.NONE
        if named and is_missed:
            weight = Weight.MEDIUM
        evidence = [cite(outcome.log, onset, f"{name}: failed" if onset == run.start else ""), *outcome.end_evidence]
        onset = run.start
    else:
        return
    remedy = f"See what is wrong with it: {code(f'treadle mcp test {shlex.quote(name)}')}."
    yield hindrance("dead_server", weight, onset, f"The MCP server {code(name)} failed.", remedy, evidence)


def _has_answered(server: str, outcome: Outcome) -> bool:
    return any(call.tool.startswith(f"mcp__{server}__") and not call.failed for call in outcome.run.calls)


def vague_tool(outcome: Outcome) -> Iterator[Finding]:
    """The model used one of the user's tools and left another, with little in their descriptions to go by."""
    run = outcome.run
    own = [call for call in run.calls if call.decided.allowed and (call.has(Unknown) or not call.decided.effects)]
    if not own or outcome.is_verified or not run.briefing:
        return
    described = {tool.name: tool.description for tool in run.briefing.event.tools}
    described |= (found for call in own if "query" in call.input for found in re.findall(_DEFINITION, call.text))
    vague = _vague_among(described, run.briefing.event.style)
    used = {call.tool for call in run.calls}
    chosen = [call for call in own if call.tool in vague and call.fault not in ("server", "bad_call")]
    rivals = [name for name in described if name not in used and (name in vague or not _is_built_in(name))]
    if not chosen or not rivals:
        return

    def fit(name: str) -> int:
        return len(speech.key_terms(f"{name.rpartition('__')[2]} {described.get(name, '')}") & outcome.topic)

    call, rival = chosen[-1], max(rivals, key=fit)
    is_in_doubt = outcome.went_wrong or call in outcome.unmended or speech.mentions_trouble(run.answer)
    is_as_good = fit(rival) >= fit(call.tool) and call.fault != "crash"
    if fit(rival) > max(map(fit, used)) or (is_as_good and is_in_doubt):
        summary = f"The model chose {code(call.tool)} over {code(rival)}, with only a vague description to go by."
        remedy = "Say in each tool's description or docstring what it does, when to use it, and when not to."
        evidence = [cite(outcome.log, run.briefing.at, f"{name}: {described[name]}") for name in (call.tool, rival)]
        evidence += outcome.evidence_for([call])
        yield hindrance("vague_tool", Weight.MEDIUM, chosen[0].at, summary, remedy, evidence)


def _vague_among(described: dict[str, str], style: str) -> set[str]:
    """The tools whose descriptions say little, or the same as another's."""
    said = {name: frozenset(speech.key_terms(text)) for name, text in described.items()}
    times = Counter(said.values())
    vague = {name for name, terms in said.items() if len(terms) < _FEWEST_TERMS or times[terms] > 1}
    # For a small model, the built-in descriptions are short on purpose.
    return {name for name in vague if not (style == "small" and _is_built_in(name))}


def _is_built_in(tool: str) -> bool:
    return tool[:1].isupper() or tool == "apply_patch"


RULES = (denial, banned_tool, sandbox, stop_hook, dead_server, vague_tool)
