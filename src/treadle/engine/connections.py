"""The gate's verdicts on each host that a call tries to reach, once the call itself has been allowed."""

import asyncio
from contextvars import ContextVar
from typing import TypeVar

from msgspec.structs import replace

from treadle.core.effects import Connect, Effect, ReadPath
from treadle.core.events import HostDecided
from treadle.core.messages import ToolCall, copy_of
from treadle.core.protocols import Permit
from treadle.engine.context import SessionContext
from treadle.policy.decide import Examined, Verdict, decide, examine, names_host
from treadle.policy.findings import Finding, Kind
from treadle.policy.rules import REGISTRIES

Key = TypeVar("Key")

_NO_CALL = ToolCall("", "", {})
_UNLISTED = "No rule allows this host, and sandbox.network.strictAllowlist is set."

current_call: ContextVar[ToolCall] = ContextVar("call")


class Connections:
    """Implements `core.protocols.Doorkeeper`."""

    def __init__(self, context: SessionContext) -> None:
        self._context = context
        self._foreign_count = 0
        self._command = _NO_CALL  # the latest, which a connection is put down to
        self._commander = ""  # the descendant whose command that is
        self._answered: dict[str, Verdict] = {}  # by host, for all commands
        self._answered_for_calls: dict[tuple[str, str, int], Verdict] = {}  # a yes to one page opens nothing else
        self._answered_for_pages: dict[tuple[str, int, bool], Verdict] = {}
        self._refused_page = ""  # the call whose page asks no more, since the user has said no to it
        self._logged: set[tuple[str, Connect, bool]] = set()
        self._one_host_at_a_time = asyncio.Lock()

    @property
    def doorkeeper(self) -> "Connections":
        """Agents that share a sandbox share its connections."""
        return self._context.folder_owner.gate.connections

    @property
    def foreign_count(self) -> int:
        return self.doorkeeper._foreign_count

    def begin_run(self) -> None:
        self._answered = _approvals(self._answered)
        self._answered_for_pages = _approvals(self._answered_for_pages)
        self._answered_for_calls.clear()

    def begin_command(self, call: ToolCall) -> None:
        self.doorkeeper._command, self.doorkeeper._commander = call, self._context.agent_name

    def approve(self, call: ToolCall, examined: Examined, verdict: Verdict) -> None:
        """A yes to a call is a yes to the hosts that it names."""
        for effect in (item.effect for item in examined.findings if isinstance(item.effect, Connect)):
            if examined.line or examined.sandboxed:
                self.doorkeeper._answered[effect.host] = verdict
            else:
                self._answered_for_calls[_site(call, effect)] = verdict

    async def permit(self, host: str, port: int) -> Permit:
        """For a connection from the sandbox."""
        await self._context.held_up()
        examined = replace(self._examine("", Connect(host, port)), sandboxed=True)
        verdict = self._verdict(examined)
        if (verdict.action, verdict.decided_by) == ("ask", "mode") and not self._context.policy.asks_about_hosts:
            verdict = Verdict("deny", "rule", _UNLISTED, verdict.risk)  # even if a command that names it was approved
        if verdict.action == "ask":
            async with self._one_host_at_a_time:
                if host not in self._answered:
                    verdict = await self._ask(host, self._command, examined, verdict, self._commander)
                    if verdict.decided_by == "user":
                        self._answered[host] = verdict
                verdict = self._answered.get(host, verdict)
        foreign = verdict.action == "allow" and host not in REGISTRIES
        self._foreign_count += foreign
        return self._logged_permit(self._command, Connect(host, port), verdict, foreign=foreign)

    async def permit_tool(self, host: str, port: int) -> Permit:
        """For a tool that makes its own connections."""
        await self._context.held_up()
        call, effect = copy_of(current_call.get(_NO_CALL)), Connect(host, port)
        examined = self._examine(call.name, effect)
        if (verdict := self._verdict(examined)).action != "deny":
            verdict = self._answered_for_calls.get(_site(call, effect), verdict)
        if verdict.action == "ask":
            verdict = await self._ask(f"{host}:{port}", call, examined, verdict)
        return self._logged_permit(call, effect, verdict, foreign=False)  # the tool itself says whether it is

    async def permit_page(self, call: ToolCall, host: str, port: int, *, own: bool) -> Permit:
        """For the browser. No rule for the tool opens a host, and a yes holds for that port until the session ends."""
        await self._context.held_up()
        examined = self._examine("", effect := Connect(host, port))
        if own:
            examined = replace(examined, findings=[Finding(Kind.READ, effect=effect)])
        if (verdict := self._verdict(examined)).action == "allow" and own:
            verdict = replace(verdict, reason="The session's commands serve it, or may reach it.")
        site = (host, 443 if port == 80 else port, own)
        if verdict.action == "ask" and site not in self._answered_for_pages:
            async with self._one_host_at_a_time:
                if site not in self._answered_for_pages and call.id != self._refused_page:
                    verdict = await self._ask(f"{host}:{port}", call, examined, verdict)
                    if verdict.decided_by == "user":
                        self._answered_for_pages[site] = verdict
                        self._refused_page = call.id if verdict.action == "deny" else ""
        if verdict.action == "ask":
            unasked = replace(verdict, action="deny", reason="The user has refused another host of this page.")
            verdict = self._answered_for_pages.get(site, unasked)
        return self._logged_permit(call, effect, verdict, foreign=False)

    def page_may_load(self, file: ReadPath) -> bool:
        return self._verdict(self._examine("Read", file)).action == "allow"

    def warn(self, text: str) -> None:
        self._context.warn(text)

    def _examine(self, tool: str, effect: Effect) -> Examined:
        context = self._context
        return examine(context.policy, context.mode, tool, [effect], context.parts.disk(False))

    def _verdict(self, examined: Examined) -> Verdict:
        context = self._context
        if context.authority and (block := context.authority.block):
            return Verdict("deny", "role", block.reason)
        return decide(replace(context.policy, ask_always=False), context.gate.permission.standing(), examined)

    async def _ask(self, place: str, call: ToolCall, examined: Examined, asking: Verdict, agent: str = "") -> Verdict:
        return await self._context.gate.permission.ask(f"{call.id} {place}", call, examined, asking, agent=agent)

    def _logged_permit(self, call: ToolCall, effect: Connect, verdict: Verdict, *, foreign: bool) -> Permit:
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


def _approvals(answers: dict[Key, Verdict]) -> dict[Key, Verdict]:
    """A refusal lasts only for its run."""
    return {key: verdict for key, verdict in answers.items() if verdict.action == "allow"}


def _site(call: ToolCall, effect: Connect) -> tuple[str, str, int]:
    """A move from http to https stays on the same site."""
    return call.id, effect.host, 443 if effect.port == 80 else effect.port
