"""From a call's effects to findings, and from those, the mode and the rules to a verdict."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import replace

from treadle.core.effects import (
    Connect,
    Effect,
    Invoke,
    Mode,
    ReadPath,
    Risk,
    RunCommand,
    Unknown,
    UseBrowser,
    UseDatabase,
    UseDesktop,
    WritePath,
)
from treadle.policy.findings import Finding, Kind
from treadle.policy.places import Disk, Places
from treadle.policy.rules import Action, Certainty, Rule

if TYPE_CHECKING:
    from treadle.policy.clearance import Clearance

SandboxState = Literal["on", "off", "missing"]

# What each mode lets run without a question.
_ALLOWED_BY_MODE: dict[Mode, set[Kind]] = {
    "default": {Kind.READ},
    "dontAsk": {Kind.READ},
    "plan": {Kind.READ},
    "acceptEdits": {Kind.READ, Kind.EDIT},
    "auto": {Kind.READ, Kind.EDIT, Kind.COMMAND, Kind.BROWSER},
    "bypassPermissions": set(Kind),
}
_OTHER_EDIT_TOOLS = ("apply_patch", "NotebookEdit")
_SEVERITY: dict[Action, int] = {"allow": 0, "ask": 1, "deny": 2}
_READING_KINDS = (Kind.READ, Kind.READ_OUTSIDE, Kind.CREDENTIALS)
_NO_SANDBOX = "No sandbox can start here, so it would run with all of the user's rights. `treadle doctor` says why."


class Policy(Struct, frozen=True):
    """The rules, places and settings that calls are judged by."""

    rules: tuple[Rule, ...]
    places: Places
    sandbox: SandboxState = "on"
    excluded: tuple[Rule, ...] = ()  # commands that the user runs outside the sandbox
    ask_always: bool = False
    reads_only: bool = False  # in any mode
    may_leave_sandbox: bool = True  # if the user approves
    asks_about_hosts: bool = True  # that a command in the sandbox would reach
    asks_in_bypass: bool = False  # where an ask rule says so
    clearance: "Clearance | None" = None  # of the user whom the session works for


class Standing(Struct, frozen=True):
    """What has happened in the session that bears on a verdict."""

    mode: Mode
    has_read_foreign_text: bool = False
    known_hosts: Collection[str] = ()


class Verdict(Struct, frozen=True):
    action: Action
    decided_by: str
    reason: str
    risk: Risk = "low"


class Examined(Struct, frozen=True):
    """All that one call would do."""

    tool: str
    findings: Sequence[Finding]
    effects: tuple[Effect, ...] = ()
    line: str = ""  # the command, if it is one
    sandboxed: bool = False

    @property
    def may_write(self) -> bool:
        """Whether it is a command that could change any file."""
        return bool(self.line) and any(item.kind not in _READING_KINDS or item.may_write for item in self.findings)

    @property
    def destroys(self) -> bool:
        return any(finding.kind is Kind.DESTROYS for finding in self.findings)

    @property
    def passes_the_walls(self) -> bool:
        """Whether it may change what the sandbox guards."""
        return not self.sandboxed and (self.may_write or any(item.kind is Kind.PROTECTED for item in self.findings))

    @property
    def reaches_out_unwatched(self) -> bool:
        """Whether it uses the network without going through the sandbox's proxy."""
        return not self.sandboxed and any(finding.kind is Kind.NETWORK for finding in self.findings)


def examine(policy: Policy, mode: Mode, tool: str, effects: Sequence[Effect], disk: Disk) -> Examined:
    """Work out what a call would do, and for a command, whether it runs in the sandbox."""
    if command := next((effect for effect in effects if isinstance(effect, RunCommand)), None):
        examined = _examine_command(policy, mode, tool, command, disk)
    else:
        examined = Examined(tool, [] if effects else [Finding(Kind.READ)])
    others = [_finding(effect, policy.places) for effect in effects if effect is not command]
    if tool in _OTHER_EDIT_TOOLS:
        others = [_as_edit(finding, disk) for finding in others]
    if UseBrowser() in effects:  # leave to click is no leave to upload any file
        others = [replace(finding, needs_own_rule=finding.kind is not Kind.BROWSER) for finding in others]
    return replace(examined, findings=[*examined.findings, *others], effects=tuple(effects))


def decide(policy: Policy, standing: Standing, call: Examined) -> Verdict:
    """The strictest verdict on any of the findings: deny beats ask beats allow."""
    judged = [(judge(policy, standing, call, finding), finding.kind) for finding in call.findings]
    verdict, _ = max(judged, key=lambda pair: (_SEVERITY[pair[0].action], pair[1].rank))
    gravest = max((finding.kind for finding in call.findings), key=lambda kind: kind.rank)
    verdict = replace(verdict, risk=gravest.risk)
    if verdict.action == "ask":
        verdict = replace(verdict, reason=_reasons_to_ask(verdict, judged))
    if verdict.action == "allow" and policy.ask_always and standing.mode != "bypassPermissions":
        verdict = Verdict("ask", "rule", "The setting permissions.askAlways asks about every call.", verdict.risk)
    if verdict.action == "ask" and standing.mode == "dontAsk":
        return Verdict("deny", "mode", f"{verdict.reason} The dontAsk mode refuses what needs approval.", verdict.risk)
    return verdict


def judge(policy: Policy, standing: Standing, call: Examined, finding: Finding) -> Verdict:
    """The verdict on one finding. The first that has a say wins: a denial, an ask rule, the mode, an allow rule."""
    kind, mode = finding.kind, standing.mode
    if policy.clearance and (objection := policy.clearance.objection(policy, mode, call, finding)):
        return Verdict("deny", "role", objection)
    caught = [(rule, sure) for rule in policy.rules if rule.restricts and (sure := rule.catches(call.tool, finding))]
    if denial := _denial_by_rule(policy, mode, caught) or _denial_by_kind(policy, mode, finding):
        return denial
    if caught and (mode != "bypassPermissions" or policy.asks_in_bypass):
        rule, certainty = caught[0]
        does = "asks first" if certainty == "surely" else "may apply, which shows only when the command runs"
        return _verdict_by(rule, "ask", f"The rule {rule} in {rule.source} {does}.")
    if kind in _ALLOWED_BY_MODE[mode]:
        does = "runs a command" if kind is Kind.BARE_COMMAND else kind.value
        return Verdict("allow", "mode", f"It {does}, which {mode} mode allows.")
    allowing = [rule for rule in policy.rules if not rule.restricts and rule.vouches(call.tool, call.line, finding)]
    if not allowing:
        return Verdict("ask", "mode", finding.reason)
    if _is_new_host(standing, finding) and not any(rule.names_a_host for rule in allowing):
        return Verdict("ask", "taint", f"{finding.reason} The session has read outside text, which may be steering it.")
    return _verdict_by(allowing[0], "allow", f"The rule {allowing[0]} in {allowing[0].source} allows it.")


def names_host(policy: Policy, effect: Connect) -> bool:
    """Whether a rule allows this very host, with no wildcard. A private address needs that."""
    finding = Finding(Kind.NETWORK, effect=effect)
    rules = policy.clearance.hosts if policy.clearance else policy.rules
    return any(rule.names_a_host and rule.vouches("", "", finding) for rule in rules)


def has_rule(policy: Policy, tool: str, action: str, use: Invoke) -> bool:
    """Whether a rule with this action names the skill or subagent that `use` invokes."""
    return any(rule.action == action and rule.catches(tool, Finding(Kind.READ, effect=use)) for rule in policy.rules)


def hides_tool(policy: Policy, tool: str) -> bool:
    """Whether every call of the tool is denied, so that the model need not hear of it."""
    names = (tool, "Edit") if tool in _OTHER_EDIT_TOOLS else (tool,)
    return any(rule.action == "deny" and not rule.pattern and any(map(rule.names_tool, names)) for rule in policy.rules)


def hides_file(policy: Policy, path: str) -> bool:
    """Whether a search of some folder must leave this file out."""
    effect = ReadPath(path)
    return policy.places.hides(path) or any(
        rule.guards_reading and rule.catches("", Finding(Kind.READ, effect=effect)) for rule in policy.rules
    )


def _denial_by_rule(policy: Policy, mode: Mode, caught: Sequence[tuple[Rule, Certainty]]) -> Verdict | None:
    """A deny rule that only may apply leads to a question instead, wherever the user can be asked."""
    for rule, certainty in caught:
        if rule.action != "deny":
            continue
        if certainty == "surely" or mode == "bypassPermissions":  # which cannot ask
            return _verdict_by(rule, "deny", f"The rule {rule} in {rule.source} denies it.")
        if policy.clearance:  # to ask would let the user waive the operator's rule
            doubt = "which shows only when the command runs. Write it more plainly."
            return _verdict_by(rule, "deny", f"The rule {rule} in {rule.source} may apply, {doubt}")
    return None


def _denial_by_kind(policy: Policy, mode: Mode, finding: Finding) -> Verdict | None:
    kind, why = finding.kind, finding.reason
    if mode == "plan" and kind not in _READING_KINDS:
        return Verdict("deny", "mode", f"{why} Plan mode only reads.")
    if policy.reads_only and kind not in _READING_KINDS:
        return Verdict("deny", "role", f"{why} This agent only reads.")
    if kind is Kind.LEAVES_SANDBOX and not policy.may_leave_sandbox:
        return Verdict("deny", "rule", f"{why} The setting sandbox.allowUnsandboxedCommands forbids that.")
    return None


def _verdict_by(rule: Rule, action: Action, reason: str) -> Verdict:
    return Verdict(action, "role" if rule.role else "rule", reason)


def _reasons_to_ask(strictest: Verdict, judged: Sequence[tuple[Verdict, Kind]]) -> str:
    """One yes approves the whole call, so the question gives a reason of each serious kind."""
    reasons: dict[Kind, str] = {}
    for verdict, kind in sorted(judged, key=lambda pair: pair[1].rank):
        if verdict.action == "ask" and (kind.rank >= Kind.READ_OUTSIDE.rank or verdict.decided_by in ("rule", "role")):
            reasons.setdefault(kind, verdict.reason)
    return " ".join(dict.fromkeys([*reasons.values(), strictest.reason]))


def _is_new_host(standing: Standing, finding: Finding) -> bool:
    """Whether a session that has read outside text would reach a host that it does not know yet."""
    if isinstance(finding.effect, Connect) and finding.effect.fixed:
        return False
    host = finding.effect.host if isinstance(finding.effect, Connect) else ""
    return standing.has_read_foreign_text and finding.kind is Kind.NETWORK and host not in standing.known_hosts


def _finding(effect: Effect, places: Places) -> Finding:
    match effect:
        case ReadPath() | WritePath():
            return Finding(places.kind_of(effect), effect=effect)
        case Connect(host):
            return Finding(Kind.NETWORK, f"It reaches {host}.", effect=effect)
        case UseDatabase(_, access):
            return Finding(Kind.READ if access == "read" else Kind.DATABASE, effect=effect)
        case UseBrowser():
            return Finding(Kind.BROWSER)
        case UseDesktop():
            return Finding(Kind.DESKTOP)
        case Unknown(alias, redefined):
            return Finding(Kind.REDEFINED if redefined else Kind.UNKNOWN, stands_for=(alias,) if alias else ())
        case Invoke():
            return Finding(Kind.READ, effect=effect)
    return Finding(Kind.UNKNOWN)


def _as_edit(finding: Finding, disk: Disk) -> Finding:
    """Users' rules hold whichever way a model edits: a patch is an Edit, and where it makes a file, a Write too."""
    if not isinstance(finding.effect, WritePath):
        return finding
    return replace(finding, stands_for=("Edit",) if disk.exists(finding.effect.path) else ("Edit", "Write"))


def _examine_command(policy: Policy, mode: Mode, tool: str, command: RunCommand, disk: Disk) -> Examined:
    from treadle.policy.shell.findings import findings_of

    findings = findings_of(command, policy.places, disk)
    call = Examined(tool, findings, line=command.command)
    wants_sandbox = mode != "bypassPermissions" and policy.sandbox != "off" and not _is_excluded(policy, findings)
    has_sandbox = wants_sandbox and policy.sandbox == "on"
    # The user is not to approve something that then fails, so the question is whether it may run outside.
    walled_off = (item for item in findings if item.is_walled_off and not command.stays_in_sandbox)
    blocked = any(judge(policy, Standing(mode), call, item).action == "ask" for item in walled_off)
    if has_sandbox and not command.leaves_sandbox and not blocked:
        return replace(call, sandboxed=True)
    # Only the sandbox can keep a search of a folder out of the banned files in it.
    bans = any(rule.guards_reading for rule in policy.rules)
    findings = [_unsandboxed(finding, bans=bans) for finding in findings]
    if has_sandbox:
        why = f"The sandbox would block it, so it {Kind.LEAVES_SANDBOX.value}." if blocked else ""
        findings.append(Finding(Kind.LEAVES_SANDBOX, why))
    elif wants_sandbox and any(finding.kind not in _READING_KINDS for finding in findings):
        findings.append(Finding(Kind.LEAVES_SANDBOX, _NO_SANDBOX))
    return replace(call, findings=findings)


def _is_excluded(policy: Policy, findings: Sequence[Finding]) -> bool:
    """Whether each part that does more than read is a command that the user runs outside the sandbox."""
    commands = [finding.command for finding in findings if finding.kind not in _READING_KINDS]
    return bool(commands) and all(
        command and any(rule.covers(command) for rule in policy.excluded) for command in commands
    )


def _unsandboxed(finding: Finding, *, bans: bool) -> Finding:
    if finding.searches and bans and finding.kind is Kind.READ:
        return replace(finding, kind=Kind.BARE_COMMAND, why="It searches a folder, and no sandbox hides banned files.")
    return replace(finding, kind=Kind.BARE_COMMAND) if finding.kind is Kind.COMMAND else finding
