"""Checks what only a session can know: the names of experts, tools and models, and what a call would touch."""

import re
from collections.abc import Iterator
from copy import deepcopy

from treadle.app.settings import Loaded
from treadle.app.settings.credentials import catalogue_for
from treadle.app.yaml.fields import refuse
from treadle.core.context import Context
from treadle.core.errors import NoModelError, ToolError, TreadleError
from treadle.core.messages import USERS_CALL, Json, ToolCall
from treadle.core.teams import SMALL
from treadle.core.text import some, suggestion
from treadle.engine.context import SessionContext
from treadle.policy.findings import Kind
from treadle.workflows.plan import Delegate, Plan, Prompt, Route, Step, Use, steps_in

_NO_PLAIN_NAME = r"^mcp__|^(Task|MultiEdit)$|^\w*\*"
_WALLED_OFF = (Kind.WRITE_OUTSIDE, Kind.PROTECTED, Kind.CREDENTIALS)


async def check_names(plan: Plan, context: Context, loaded: Loaded, *, needs_keys: bool) -> None:
    faults = []
    models: dict[str, str] = {}
    for step in steps_in(plan.steps):
        action, found = step.action, list(_unknown_experts(step, context))
        if isinstance(action, Use):
            found.append(await _fault_of_call(action.tool, action.arguments, context))
            found += [await _fault_of_supply(action.tool, context)] if needs_keys else []
        if isinstance(action, Delegate):
            named = (name.partition("(")[0] for name in action.tools or () if not re.search(_NO_PLAIN_NAME, name))
            found += [await _fault_of_call(name, None, context) for name in named]
        if isinstance(action, Delegate | Prompt | Route) and (name := action.model or "") and _is_fixed(name):
            if name not in models:
                models[name] = await _fault_of_model(name, loaded, needs_keys)
            found.append(models[name])
        faults += [f"{step.where}: {fault}" for fault in found if fault]
    refuse(faults)


async def passes_the_walls(call: ToolCall, context: Context) -> bool:
    """Whether it touches a file that the sandbox keeps from a command. A model may have chosen the path."""
    assert isinstance(context, SessionContext)
    try:
        tool = context.parts.users_tools[call.name]
        effects = tool.effects(tool.parse(deepcopy(call.input)), context)
    except Exception:  # the gate will meet the same, and say what is wrong
        return True
    examined = await context.gate.permission.examine(call, effects, "user")
    return any(finding.kind in _WALLED_OFF for finding in examined.findings)


def _is_fixed(name: str) -> bool:
    return "{{" not in name


def _unknown_experts(step: Step, context: Context) -> Iterator[str]:
    match step.action:
        case Delegate(expert=str(name)) if _is_fixed(name):
            names = [name]
        case Route(experts=experts):
            names = [name for name, description in experts.items() if not description]
        case _:
            return
    for name in (name for name in names if name not in context.experts):
        hint = suggestion(name, context.experts) or f" There are {some(list(context.experts), 10)}."
        yield f"There is no expert {name}.{hint}"


async def _fault_of_call(tool: str, arguments: Json | None, context: Context) -> str:
    """Arguments that hold a template can be judged only once they are filled in."""
    try:
        await context.matches("Read", ToolCall(USERS_CALL, tool, arguments or {}))
    except ToolError as error:
        if str(error).startswith("There is no tool"):
            return str(error).partition(" Your tools:")[0]
        return str(error) if arguments is not None and _is_fixed(str(arguments)) else ""
    return ""


async def _fault_of_supply(tool: str, context: Context) -> str:
    """Only its server knows an MCP tool, so this starts that server."""
    assert isinstance(context, SessionContext)
    try:
        for supplier in context.parts.suppliers:
            await supplier.before_tool(ToolCall(USERS_CALL, tool, {}), context)
    except ToolError as error:
        return str(error).partition(" ToolSearch")[0]
    return ""


async def _fault_of_model(name: str, loaded: Loaded, needs_keys: bool) -> str:
    try:
        if name not in (SMALL, "inherit"):
            await catalogue_for(loaded).open(name).close()
    except TreadleError as error:
        return str(error) if needs_keys or not isinstance(error, NoModelError) else ""
    return ""
