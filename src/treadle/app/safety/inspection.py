"""Says what the policy and the sandbox would do, without running the model."""

import os
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, closing
from pathlib import Path

from msgspec.structs import replace

from treadle.app.features.web import search_service
from treadle.app.safety import Safety, safety
from treadle.app.settings import Loaded
from treadle.app.settings.credentials import chosen_model, redactor_for
from treadle.core.addresses import parse_address, scope_of
from treadle.core.effects import Connect, Effect, RunCommand, Unknown, UseBrowser, UseDatabase, UseDesktop
from treadle.core.errors import TreadleError
from treadle.core.paths import reading, writing
from treadle.core.protocols import Host, Permit
from treadle.host.machine import Machine
from treadle.policy.decide import Examined, Policy, Standing, decide, examine, judge, names_host
from treadle.policy.offers import offers
from treadle.policy.rules import Anchors, parse_rule
from treadle.store.home import treadle_home


class Bystander:
    """Implements `core.protocols.Doorkeeper`, for a sandbox that no session uses."""

    async def permit(self, host: str, port: int) -> Permit:
        return Permit(False, "This is only a check.", False)

    def warn(self, text: str) -> None:
        """What it would say is in the sandbox's `failures`."""


@asynccontextmanager
async def trial(root: Path, loaded: Loaded, *, start_sandbox: bool) -> AsyncIterator[tuple[Safety, Machine]]:
    outputs = treadle_home() / "sessions" / f"trial-{os.urandom(4).hex()}"
    safe = safety(root, loaded, "", [outputs], redactor_for(loaded))
    machine = Machine(root, safe.sandbox.plan.env, safe.sandbox)
    wanted = start_sandbox and safe.policy.sandbox == "on"
    with closing(safe.checkpoints):
        try:
            if wanted and not await safe.sandbox.prepare(Bystander()):
                safe = replace(safe, policy=replace(safe.policy, sandbox="missing"))
            yield safe, machine
        finally:
            await machine.close()


async def explain(root: Path, loaded: Loaded, call: str) -> list[str]:
    """The verdict and its reasons. `call` is written like a rule: `Bash(git push)`."""
    if not (parsed := parse_rule(call, "allow", "", Anchors())):
        raise TreadleError(f"Write the call like a rule, as in 'Bash(git push)' or 'Edit(src/a.py)', not {call!r}.")
    mode = loaded.settings.permissions.mode
    async with trial(root, loaded, start_sandbox=parsed.tool == "Bash" and mode != "bypassPermissions") as (safe, host):
        policy, standing = safe.policy, Standing(mode)
        examined = examine(policy, mode, parsed.tool, _effects(parsed.tool, parsed.pattern, host, loaded), safe.disk())
    verdict = decide(policy, standing, examined)
    if verdict.action == "allow" and (private := _unnamed_private_host(policy, examined)):
        verdict = replace(verdict, action="deny", reason=f"{private} is a private address that no rule names.")
    where = f", {'in' if examined.sandboxed else 'outside'} the sandbox" if examined.line else ""
    lines = [f"{verdict.action}: {verdict.reason}", f"Risk: {verdict.risk}. Mode: {mode}{where}."]

    def parts() -> Iterator[str]:
        for finding in examined.findings:
            words = finding.command.words if finding.command else ()
            is_sure = bool(words) and not (finding.command and finding.command.runner)
            one = judge(policy, standing, examined, finding)
            if is_sure or one.action != "allow" or finding.why:
                part = " ".join(word.source for word in words)
                yield f"  {one.action:<6}{part}: {one.reason}" if part else f"  {one.action:<6}{one.reason}"

    if len(listed := list(dict.fromkeys(parts()))) > 1:
        lines += listed
    if verdict.action == "ask":
        rules = offers(policy, standing, examined, safe.sandbox.plan.redactor)
        lines.append(
            f"“Always allow” would store {' and '.join(rules)}." if rules else "“Always allow” is not offered."
        )
    return lines


def _unnamed_private_host(policy: Policy, call: Examined) -> str:
    """WebFetch itself refuses such a host, after the gate has let the call through."""
    for effect in (finding.effect for finding in call.findings if call.tool == "WebFetch"):
        if isinstance(effect, Connect) and scope_of(effect.host) != "public" and not names_host(policy, effect):
            return effect.host
    return ""


def _effects(tool: str, subject: str, host: Host, loaded: Loaded) -> Sequence[Effect]:
    if tool in ("Bash", "Edit", "Write", "apply_patch", "NotebookEdit", "WebFetch") and not subject:
        raise TreadleError(f"Say what {tool} is used on, in brackets.")
    match tool:
        case "Bash":
            return [RunCommand(subject)]
        case "Read" | "Grep" | "Glob":
            return [reading(host, subject or ".")]
        case "Edit" | "Write" | "apply_patch" | "NotebookEdit":
            return [writing(host, subject)]
        case "WebFetch":
            address = parse_address(subject.removeprefix("domain:"))
            return [Connect(address.host, address.port)]
        case "WebSearch":
            address = search_service(loaded, None, chosen_model(loaded)).address
            return [Connect(address.host, address.port, fixed=True)]
        case "Browser":
            return [UseBrowser()]
        case "Desktop":
            return [UseDesktop(loaded.settings.desktop.display)]
        case "Sql":
            name, _, word = subject.partition(":")
            if word in ("", "read"):
                return [UseDatabase(name, "read")]
            return [UseDatabase(name, "migrate" if word == "migrate" else "write")]
        case "TodoWrite" | "AskUserQuestion" | "ToolSearch" | "TaskOutput" | "TaskStop":
            return []
    return [Unknown()]
