"""The gate's verdicts: on each call, and on each host that it then tries to reach."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Literal, TypeVar

from msgspec.structs import replace

from treadle.core import threads
from treadle.core.display import Display
from treadle.core.effects import Connect, Effect, Mode, ReadPath, RunCommand
from treadle.core.errors import TreadleError, describe
from treadle.core.events import Always, ApprovalRequested, HostDecided, RuleAdded, Warned
from treadle.core.extension import Ruling, overriding
from treadle.core.messages import Json, ToolCall
from treadle.core.protocols import Permit
from treadle.engine.context import Amended, SessionContext
from treadle.policy.decide import Examined, Standing, Verdict, decide, examine, names_host
from treadle.policy.findings import Finding, Kind
from treadle.policy.places import WouldBlockError
from treadle.policy.rules import ACTIONS, REGISTRIES, Action, Anchors, Rule, parse_rule, split_rules

Key = TypeVar("Key")

_UNLISTED = "No rule allows this host, and sandbox.network.strictAllowlist is set."


class Amendment(Verdict, frozen=True):
    """A no to the call as it was, and a yes to it with this input."""

    input: Json = {}  # noqa: RUF012


class Permission:
    """Implements `core.protocols.Doorkeeper`."""

    def __init__(self, context: SessionContext) -> None:
        self._foreign_connections = 0
        self._context = context
        self._command = ToolCall("", "", {})  # the latest, which a connection is put down to
        self._commander = ""  # the descendant whose command that is
        self._answered: dict[str, Verdict] = {}  # by host, for all commands
        self._answered_for_calls: dict[tuple[str, str, int], Verdict] = {}  # a yes to one page opens nothing else
        self._answered_for_pages: dict[tuple[str, int, bool], Verdict] = {}
        self._refused_page = ""  # the call whose page asks no more, since the user has said no to it
        self._logged: set[tuple[str, Connect, bool]] = set()
        self._runs_rules: list[Rule] = []
        self._one_host_at_a_time = asyncio.Lock()
        self._adopt(context.history.session_rules, Always.SESSION)

    def begin_run(self) -> None:
        self._answered = _approvals(self._answered)
        self._answered_for_pages = _approvals(self._answered_for_pages)
        self._answered_for_calls.clear()

    def end_run(self) -> None:
        if self._runs_rules:
            policy = self._context.own_policy
            kept = (rule for rule in policy.rules if rule not in self._runs_rules)
            self._context.own_policy, self._runs_rules = replace(policy, rules=tuple(kept)), []

    def add_rules(self, source: str, texts: Mapping[Action, Sequence[str]], *, lasting: bool) -> None:
        rules = []
        for action in texts:
            for text in split_rules(texts[action]):
                if rule := parse_rule(text, action, source, self._anchors()):
                    rules.append(rule)
                else:
                    self.warn(f"In {source}, {text!r} is not a rule like Tool(pattern), and is ignored.")
        self._runs_rules += () if lasting else rules
        self._add(rules)

    async def examine(self, call: ToolCall, effects: Sequence[Effect], *, typed: bool) -> Examined:
        context, parts = self._context, self._context.parts
        if any(isinstance(effect, RunCommand) for effect in effects):
            self._doorkeeper._command, self._doorkeeper._commander = call, context.agent_name
            await self.prepare_sandbox()
        work = partial(examine, context.policy, self._mode(typed=typed), call.name, effects)
        with suppress(WouldBlockError):  # few calls need the thread, which costs more than they do
            return work(parts.disk(False))
        examined: Examined = await threads.call(work, parts.disk(True))
        return examined

    async def examine_amended(self, call: ToolCall, effects: Sequence[Effect]) -> Examined:
        """Nobody is asked whether it may leave the sandbox, so it does only if it says so itself."""
        held = [replace(one, stays_in_sandbox=True) if isinstance(one, RunCommand) else one for one in effects]
        return replace(await self.examine(call, held, typed=False), effects=tuple(effects))

    async def prepare_sandbox(self) -> Literal["on", "off", "missing"]:
        context = self._context
        if context.mode == "bypassPermissions":
            return "off"
        if context.policy.sandbox == "on" and not await context.parts.sandbox.prepare(self._doorkeeper):
            context.own_policy = replace(context.own_policy, sandbox="missing")
        return context.policy.sandbox

    async def verdict(self, call: ToolCall, examined: Examined) -> Verdict:
        """The policy's, as the extensions' rulings change it."""
        context = self._context
        verdict = decide(context.policy, self._standing(), examined)
        is_unasked = verdict.action == "deny" and context.mode == "dontAsk"
        if is_unasked and self._verdict_if_allowed(examined).action == "allow":
            question = verdict.reason
        elif verdict.action == "deny":
            return verdict
        else:
            question = verdict.reason if verdict.action == "ask" else ""
        try:
            judges = overriding("rule_on", context.outfit.hooks)
            rulings = [await one.rule_on(deepcopy(call), question, context) for one in judges]
        except Exception as error:
            return Verdict("deny", "hook", describe(error), verdict.risk)
        if ruling := min(filter(None, rulings), key=lambda one: ACTIONS.index(one.action), default=None):
            return self._with_ruling(ruling, verdict, examined)
        return verdict

    async def matches(self, text: str, call: ToolCall, effects: Sequence[Effect]) -> bool:
        context = self._context
        if not (rule := parse_rule(text, "ask", "", self._anchors())):
            raise TreadleError(f"{text!r} is not a rule like Tool(pattern).")
        disk = context.parts.disk(True)
        examined: Examined = await threads.call(examine, context.policy, context.mode, call.name, effects, disk)
        return any(rule.catches(call.name, finding) for finding in examined.findings)

    def verdict_on_typed(self, call: ToolCall, examined: Examined) -> Verdict:
        """Modes bind the model, so only a deny rule stops what the user has typed."""
        verdict = decide(self._context.policy, replace(self._standing(), mode=self._mode(typed=True)), examined)
        if verdict.action == "deny":
            return verdict
        return self._approve(call, examined, Verdict("allow", "user", "The user typed it.", verdict.risk))

    async def verdict_on_amended(self, call: ToolCall, examined: Examined) -> Verdict:
        """Whoever would be asked has written it, so only what denies a call stops this one."""
        if (verdict := await self.verdict(call, examined)).action == "deny":
            return verdict
        return self._approve(
            call, examined, Verdict("allow", "user", "The user changed and approved it.", verdict.risk)
        )

    async def ask(
        self, request_id: str, call: ToolCall, examined: Examined, asking: Verdict, preview: Display | None
    ) -> Verdict:
        """An answer can take days, in which the user's identity may expire, or their roles change."""
        context, clearance = self._context, self._context.policy.clearance
        verdict = await self._answer_to(request_id, call, examined, asking, preview)
        if verdict.action != "allow" or not clearance:
            return verdict
        if block := await context.held_up():
            return Verdict("deny", "role", block.reason, verdict.risk)
        if context.policy.clearance == clearance:
            return verdict
        afresh = decide(context.policy, self._standing(), examined)
        return afresh if afresh.action == "deny" else verdict

    async def _answer_to(
        self, request_id: str, call: ToolCall, examined: Examined, asking: Verdict, preview: Display | None
    ) -> Verdict:
        context = self._context
        unattended = replace(asking, action="deny", reason=f"{asking.reason} That needs approval, and nobody is here.")
        if not (context.is_running and context.parts.can_answer(ApprovalRequested)):
            return unattended
        from treadle.policy.offers import offers

        rules = offers(context.policy, self._standing(), examined, context.parts.journal.redactor)
        request = ApprovalRequested(request_id, call, asking.reason, examined.effects, preview, asking.risk, rules)
        tool = context.outfit.tools.get(call.name)
        purpose = tool.purpose(call.input) if tool else ""
        agent = self._commander if call is self._command else ""
        request = replace(request, purpose=purpose, sandboxed=examined.sandboxed, agent=agent)
        settled = partial(self._settled_meanwhile, examined, asking)
        if (answer := await context.put_to_user(request, settled)) is None:
            too_late = replace(unattended, reason=f"{asking.reason} The run ended before anybody answered.")
            return settled() or (unattended if context.is_running and context.main.is_running else too_late)
        if isinstance(answer, Amended):
            return Amendment("deny", "user", "The user wants another input.", asking.risk, answer.input)
        if answer is not True and not isinstance(answer, Always):
            said = f" and said: {answer}" if answer else "."
            return Verdict("deny", "user", f"The user refused it{said}", asking.risk)
        if isinstance(answer, Always):
            context.main.gate.permission._remember(rules, answer)
        return self._approve(call, examined, Verdict("allow", "user", "The user approved it.", asking.risk))

    async def permit(self, host: str, port: int) -> Permit:
        """For a connection from the sandbox."""
        await self._context.held_up()
        examined = replace(self._examine_host("", host, port), sandboxed=True)
        verdict = self._verdict_midway(examined)
        if (verdict.action, verdict.decided_by) == ("ask", "mode") and not self._context.policy.asks_about_hosts:
            verdict = Verdict("deny", "rule", _UNLISTED, verdict.risk)  # even if a command that names it was approved
        if verdict.action == "ask":
            async with self._one_host_at_a_time:
                if host not in self._answered:
                    verdict = await self.ask(f"{self._command.id} {host}", self._command, examined, verdict, None)
                    if verdict.decided_by == "user":
                        self._answered[host] = verdict
                verdict = self._answered.get(host, verdict)
        foreign = verdict.action == "allow" and host not in REGISTRIES
        self._foreign_connections += foreign
        return self._permit(self._command, Connect(host, port), verdict, foreign=foreign)

    async def permit_for(self, call: ToolCall, host: str, port: int) -> Permit:
        """For a tool that makes its own connections."""
        await self._context.held_up()
        examined, effect = self._examine_host(call.name, host, port), Connect(host, port)
        if (verdict := self._verdict_midway(examined)).action != "deny":
            verdict = self._answered_for_calls.get(_site(call, effect), verdict)
        if verdict.action == "ask":
            verdict = await self.ask(f"{call.id} {host}:{port}", call, examined, verdict, None)
        return self._permit(call, effect, verdict, foreign=False)  # the tool itself says whether it is

    async def permit_page(self, call: ToolCall, host: str, port: int, *, own: bool) -> Permit:
        """For the browser. No rule for the tool opens a host, and a yes holds for that port until the session ends."""
        await self._context.held_up()
        examined, effect = self._examine_host("", host, port), Connect(host, port)
        if own:
            examined = replace(examined, findings=[Finding(Kind.READ, effect=effect)])
        if (verdict := self._verdict_midway(examined)).action == "allow" and own:
            verdict = replace(verdict, reason="The session's commands serve it, or may reach it.")
        site = (host, 443 if port == 80 else port, own)
        if verdict.action == "ask" and site not in self._answered_for_pages:
            async with self._one_host_at_a_time:
                if site not in self._answered_for_pages and call.id != self._refused_page:
                    verdict = await self.ask(f"{call.id} {host}:{port}", call, examined, verdict, None)
                    if verdict.decided_by == "user":
                        self._answered_for_pages[site] = verdict
                        self._refused_page = call.id if verdict.action == "deny" else ""
        if verdict.action == "ask":
            unasked = replace(verdict, action="deny", reason="The user has refused another host of this page.")
            verdict = self._answered_for_pages.get(site, unasked)
        return self._permit(call, effect, verdict, foreign=False)

    def reads_unasked(self, file: ReadPath) -> bool:
        context = self._context
        examined = examine(context.policy, context.mode, "Read", [file], context.parts.disk(False))
        return self._verdict_midway(examined).action == "allow"

    def warn(self, text: str) -> None:
        self._context.record(Warned(text))

    def _settled_meanwhile(self, examined: Examined, asking: Verdict) -> Verdict | None:
        """By an "always" to another call, or by a change of mode. Neither answers a hook's question."""
        verdict = decide(self._context.policy, self._standing(), examined)
        is_settled = verdict.action == "deny" or (verdict.action == "allow" and asking.decided_by != "hook")
        return verdict if is_settled else None

    def _with_ruling(self, ruling: Ruling, verdict: Verdict, examined: Examined) -> Verdict:
        ruled = Verdict(ruling.action, "hook", ruling.reason, verdict.risk)
        if ruling.action == "allow":
            waives = verdict.action != "allow" and self._verdict_if_allowed(examined).action == "allow"
            return ruled if waives else verdict
        if ruling.action == "ask" and self._context.mode == "dontAsk":
            return replace(ruled, action="deny")
        if ruling.action == "ask" and verdict.action == "ask":
            return replace(ruled, reason=f"{verdict.reason} {ruling.reason}")
        return ruled

    def _verdict_if_allowed(self, examined: Examined) -> Verdict:
        """By a rule that names only the tool, which waives no other rule and nothing grave."""
        policy, rule = self._context.policy, Rule("allow", examined.tool, "", "a hook", Anchors())
        return decide(replace(policy, rules=(*policy.rules, rule)), self._standing(), examined)

    def _anchors(self) -> Anchors:
        places = self._context.own_policy.places
        return Anchors(places.folders[0], places.home, places.folders[0])

    def _examine_host(self, tool: str, host: str, port: int) -> Examined:
        context = self._context
        return examine(context.policy, context.mode, tool, [Connect(host, port)], context.parts.disk(False))

    def _verdict_midway(self, examined: Examined) -> Verdict:
        """On what a call goes on to do, once it has been allowed."""
        if (authority := self._context.authority) and (block := authority.block):
            return Verdict("deny", "role", block.reason)
        return decide(replace(self._context.policy, ask_always=False), self._standing(), examined)

    def _permit(self, call: ToolCall, effect: Connect, verdict: Verdict, *, foreign: bool) -> Permit:
        """Logs the verdict: once a call, or for a host that commands may reach, once a session."""
        allowed = verdict.action == "allow"
        key = ("" if allowed and call is self._command else call.id, effect, allowed)
        if key not in self._logged:
            self._logged.add(key)
            event = HostDecided(call.id, effect.host, effect.port, allowed, verdict.decided_by, verdict.reason, foreign)
            self._context.record(event)
        by_rule = allowed and names_host(self._context.policy, effect)
        by_answer = verdict.decided_by == "user" and not self._context.authority
        return Permit(allowed, verdict.reason, by_rule or by_answer, by_rule)

    def _approve(self, call: ToolCall, examined: Examined, verdict: Verdict) -> Verdict:
        for effect in (item.effect for item in examined.findings if isinstance(item.effect, Connect)):
            if examined.line or examined.sandboxed:
                self._doorkeeper._answered[effect.host] = verdict
            else:
                self._answered_for_calls[_site(call, effect)] = verdict
        return verdict

    def _mode(self, *, typed: bool) -> Mode:
        return "default" if typed and self._context.mode in ("plan", "dontAsk") else self._context.mode

    def _standing(self) -> Standing:
        context = self._context
        known = context.history.known_hosts | context.main.history.known_hosts
        return Standing(context.mode, context.has_read_foreign_text, known)

    def _remember(self, rules: Sequence[str], scope: Always) -> None:
        if not rules:
            return self.warn("No rule can be stored for this call, so it is approved only this once.")
        try:
            if scope is not Always.SESSION:
                self._context.parts.store_rules(rules, scope)
        except (TreadleError, OSError) as error:
            self.warn(f"The rule holds only for this session, as it could not be stored: {error}")
            scope = Always.SESSION
        for rule in rules:
            self._context.record(RuleAdded(rule, scope))
        return self._adopt(rules, scope)

    def _adopt(self, texts: Iterable[str], scope: Always) -> None:
        anchors = replace(self._anchors(), source="")
        rules = (parse_rule(text, "allow", f"an earlier answer ({scope.value})", anchors) for text in texts)
        self._add(filter(None, rules))

    def _add(self, rules: Iterable[Rule]) -> None:
        policy = self._context.own_policy
        self._context.own_policy = replace(policy, rules=(*policy.rules, *rules))

    @property
    def _doorkeeper(self) -> "Permission":
        """Agents that share a sandbox share its connections."""
        return self._context.folder_owner.gate.permission

    @property
    def foreign_connections(self) -> int:
        return self._doorkeeper._foreign_connections


def _approvals(answers: dict[Key, Verdict]) -> dict[Key, Verdict]:
    """A refusal lasts only for its run."""
    return {key: verdict for key, verdict in answers.items() if verdict.action == "allow"}


def _site(call: ToolCall, effect: Connect) -> tuple[str, str, int]:
    """A move from http to https stays on the same site."""
    return call.id, effect.host, 443 if effect.port == 80 else effect.port
