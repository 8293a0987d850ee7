"""The gate's verdict on a call: the policy's, the extensions' and the user's."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal

from msgspec.structs import replace

from treadle.core import threads
from treadle.core.display import Display, Summary
from treadle.core.effects import Effect, Mode, RunCommand, WritePath
from treadle.core.errors import ToolError, TreadleError, describe
from treadle.core.events import Always, ApprovalRequested, RuleAdded
from treadle.core.extension import Ruling, overriding
from treadle.core.messages import Json, ToolCall, copy_of
from treadle.engine.context import Amended, SessionContext
from treadle.policy.decide import Examined, Standing, Verdict, decide, examine
from treadle.policy.places import WouldBlockError
from treadle.policy.rules import ACTIONS, Action, Anchors, Rule, parse_rule, split_rules

Author = Literal["model", "user", "amended"]
"""Who wrote a call. An amended one is the model's, as the user has changed and approved it."""
Preview = Callable[[], Awaitable[Display | None]]


class Amendment(Verdict, frozen=True):
    """A no to the call as it was, and a yes to it with this input."""

    input: Json = {}  # noqa: RUF012


class Permission:
    def __init__(self, context: SessionContext) -> None:
        self._context = context
        self._runs_rules: list[Rule] = []  # those that end with the run
        self._adopt(context.history.session_rules, Always.SESSION)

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
                    self._context.warn(f"In {source}, {text!r} is not a rule like Tool(pattern), and is ignored.")
        if not lasting:
            self._runs_rules += rules
        self._add(rules)

    async def examine(self, call: ToolCall, effects: Sequence[Effect], author: Author) -> Examined:
        context, parts = self._context, self._context.parts
        if author == "amended":  # nobody is asked whether it may leave the sandbox, so it must say so itself
            held = [replace(one, stays_in_sandbox=True) if isinstance(one, RunCommand) else one for one in effects]
            return replace(await self.examine(call, held, "model"), effects=tuple(effects))
        if any(isinstance(effect, RunCommand) for effect in effects):
            context.gate.connections.begin_command(call)
            await self.prepare_sandbox()
        work = partial(examine, context.policy, self._mode_for(author), call.name, effects)
        with suppress(WouldBlockError):  # few calls need the thread, which costs more than they do
            return work(parts.disk(False))
        examined: Examined = await threads.call(work, parts.disk(True))
        return examined

    async def decide(self, call: ToolCall, author: Author, examined: Examined, preview: Preview) -> Verdict:
        """Allow or deny. Modes bind the model, so the user is not asked about a call that they wrote themselves."""
        if author == "user":
            verdict = decide(self._context.policy, replace(self.standing(), mode=self._mode_for(author)), examined)
        else:
            verdict = await self._verdict_with_rulings(call, examined)
        if verdict.action != "deny" and author != "model":
            reason = "The user typed it." if author == "user" else "The user changed and approved it."
            return self._approved(call, examined, reason, verdict)
        return await self._ask_with_preview(call, examined, verdict, preview) if verdict.action == "ask" else verdict

    async def prepare_sandbox(self) -> Literal["on", "off", "missing"]:
        context = self._context
        if context.mode == "bypassPermissions":
            return "off"
        doorkeeper = context.gate.connections.doorkeeper
        if context.policy.sandbox == "on" and not await context.parts.sandbox.prepare(doorkeeper):
            context.own_policy = replace(context.own_policy, sandbox="missing")
        return context.policy.sandbox

    async def matches(self, text: str, call: ToolCall, effects: Sequence[Effect]) -> bool:
        context = self._context
        if not (rule := parse_rule(text, "ask", "", self._anchors())):
            raise TreadleError(f"{text!r} is not a rule like Tool(pattern).")
        disk = context.parts.disk(True)
        examined: Examined = await threads.call(examine, context.policy, context.mode, call.name, effects, disk)
        return any(rule.catches(call.name, finding) for finding in examined.findings)

    async def ask(
        self,
        request_id: str,
        call: ToolCall,
        examined: Examined,
        asking: Verdict,
        preview: Display | None = None,
        agent: str = "",
    ) -> Verdict:
        """An answer can take days, in which the user's identity may expire, or their roles change."""
        context, clearance = self._context, self._context.policy.clearance
        verdict = await self._answer_to(request_id, call, examined, asking, preview, agent)
        if verdict.action != "allow" or not clearance:
            return verdict
        if block := await context.held_up():
            return Verdict("deny", "role", block.reason, verdict.risk)
        if context.policy.clearance == clearance:
            return verdict
        afresh = decide(context.policy, self.standing(), examined)
        return afresh if afresh.action == "deny" else verdict

    def standing(self) -> Standing:
        context = self._context
        known = context.history.known_hosts | context.main.history.known_hosts
        return Standing(context.mode, context.has_read_foreign_text, known)

    async def _verdict_with_rulings(self, call: ToolCall, examined: Examined) -> Verdict:
        context = self._context
        verdict = decide(context.policy, self.standing(), examined)
        is_unasked = verdict.action == "deny" and context.mode == "dontAsk"
        if is_unasked and self._verdict_if_allowed(examined).action == "allow":
            question = verdict.reason
        elif verdict.action == "deny":
            return verdict
        else:
            question = verdict.reason if verdict.action == "ask" else ""
        try:
            judges = overriding("rule_on", context.outfit.hooks)
            rulings = [await one.rule_on(copy_of(call), question, context) for one in judges]
        except Exception as error:
            return Verdict("deny", "hook", describe(error), verdict.risk)
        if ruling := min(filter(None, rulings), key=lambda one: ACTIONS.index(one.action), default=None):
            return self._with_ruling(ruling, verdict, examined)
        return verdict

    async def _ask_with_preview(self, call: ToolCall, examined: Examined, asking: Verdict, preview: Preview) -> Verdict:
        shown: Display | None = None
        if examined.destroys or self._context.parts.can_answer(ApprovalRequested):
            try:
                shown = await preview()
            except Exception as error:  # unless it is safe to say now, the run itself will report what is wrong
                if isinstance(error, ToolError) and self._may_hear_why(examined, asking):
                    return Verdict("deny", "validation", str(error))
        if examined.destroys and isinstance(shown, Summary):
            asking = replace(asking, reason=f"{asking.reason} {shown.text}")
        verdict = await self.ask(call.id, copy_of(call), examined, asking, shown)
        if verdict.action == "allow" and examined.sandboxed:  # files that it hides may have changed during the wait
            await self.prepare_sandbox()
        return verdict

    def _may_hear_why(self, examined: Examined, asking: Verdict) -> bool:
        """A failed edit quotes its file, so that must be one that the model could read unasked."""
        paths = [effect.path for effect in examined.effects if isinstance(effect, WritePath)]
        return asking.risk == "low" and asking.decided_by == "mode" and all(map(self._context.may_read, paths))

    async def _answer_to(
        self, request_id: str, call: ToolCall, examined: Examined, asking: Verdict, preview: Display | None, agent: str
    ) -> Verdict:
        context = self._context
        unattended = replace(asking, action="deny", reason=f"{asking.reason} That needs approval, and nobody is here.")
        if not (context.is_running and context.parts.can_answer(ApprovalRequested)):
            return unattended
        from treadle.policy.offers import offers

        rules = offers(context.policy, self.standing(), examined, context.parts.journal.redactor)
        request = ApprovalRequested(request_id, call, asking.reason, examined.effects, preview, asking.risk, rules)
        tool = context.outfit.tools.get(call.name)
        purpose = tool.purpose(call.input) if tool else ""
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
        return self._approved(call, examined, "The user approved it.", asking)

    def _settled_meanwhile(self, examined: Examined, asking: Verdict) -> Verdict | None:
        """By an "always" to another call, or by a change of mode. Neither answers a hook's question."""
        verdict = decide(self._context.policy, self.standing(), examined)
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
        return decide(replace(policy, rules=(*policy.rules, rule)), self.standing(), examined)

    def _anchors(self) -> Anchors:
        places = self._context.own_policy.places
        return Anchors(places.folders[0], places.home, places.folders[0])

    def _approved(self, call: ToolCall, examined: Examined, reason: str, asking: Verdict) -> Verdict:
        verdict = Verdict("allow", "user", reason, asking.risk)
        self._context.gate.connections.approve(call, examined, verdict)
        return verdict

    def _mode_for(self, author: Author) -> Mode:
        return "default" if author == "user" and self._context.mode in ("plan", "dontAsk") else self._context.mode

    def _remember(self, rules: Sequence[str], scope: Always) -> None:
        if not rules:
            return self._context.warn("No rule can be stored for this call, so it is approved only this once.")
        try:
            if scope is not Always.SESSION:
                self._context.parts.store_rules(rules, scope)
        except (TreadleError, OSError) as error:
            self._context.warn(f"The rule holds only for this session, as it could not be stored: {error}")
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
