"""Subagents that are defined in JSON, by --agents or by a program."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from treadle.app.settings.keys import checked_effort
from treadle.core.effects import Mode
from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.core.spelling import wrong_part
from treadle.core.teams import Expert
from treadle.core.text import harmless, one_line
from treadle.policy.rules import Anchors, parse_rule, split_rules
from treadle.store.jsonfile import place_in


class _Definition(Struct, rename="camel", forbid_unknown_fields=True):
    """An unknown key is an error, since it could be a limit that would not hold."""

    description: str
    prompt: str
    tools: list[str] | None = None
    disallowed_tools: list[str] = []
    skills: list[str] = []
    model: str = "inherit"
    effort: str | None = None
    max_turns: Annotated[int, Meta(gt=0)] | None = None
    background: bool = False
    permission_mode: Mode | None = None
    mcp_servers: list[str] = []  # every agent has the session's


def experts_in(definitions: Json, source: str = "") -> list[Expert]:
    experts = []
    for name, definition in definitions.items():
        try:
            experts.append(_expert(name, definition))
        except (msgspec.ValidationError, TreadleError) as error:
            fault = str(error).replace("Object contains unknown field", "Treadle does not support").rstrip(".")
            trail, advice = wrong_part(definition, _Definition, (name,))
            where = f" in {place_in(source, trail)}" if source else ""
            raise TreadleError(f"The agent {name}{where} cannot be used. {fault}.{advice}") from None
    return experts


def _expert(name: str, given: Any) -> Expert:
    definition = msgspec.convert(given, _Definition)
    tools = None if definition.tools is None else split_rules(definition.tools)
    bans = split_rules(definition.disallowed_tools)
    if narrowed := next((tool for tool in tools or () if "(" in tool), ""):
        raise TreadleError(f"Its `tools` takes only names, so {narrowed} would not limit it. Use `disallowedTools`.")
    if broken := next((ban for ban in bans if not parse_rule(ban, "deny", "", Anchors())), ""):
        raise TreadleError(f"In its `disallowedTools`, {broken!r} is not a rule like Tool(pattern).")
    if definition.permission_mode == "dontAsk":
        raise TreadleError("Its `permissionMode` cannot be dontAsk: a subagent has the session's mode, or plan.")
    return Expert(
        name=name,
        description=one_line(definition.description, 1_024),
        prompt=harmless(definition.prompt).strip(),
        tools=tools,
        disallowed_tools=bans,
        skills=definition.skills,
        model=None if definition.model == "inherit" else definition.model,
        effort=definition.effort and checked_effort(definition.effort),
        read_only=definition.permission_mode == "plan",
        max_turns=definition.max_turns,
        background=definition.background,
        source="--agents",
    )
