"""Carries out one order in a session."""

import asyncio
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from treadle.core.context import Context
from treadle.core.display import Printed
from treadle.core.encoding import decode
from treadle.core.errors import TreadleError, describe
from treadle.core.events import ToolFinished
from treadle.core.messages import ToolCall
from treadle.core.prompts import sections
from treadle.core.teams import GENERAL, SMALL, Task
from treadle.core.text import some
from treadle.workflows.orders import Order, Report
from treadle.workflows.plan import Approve, Delegate, Prompt, Route, Run, Use
from treadle.workflows.preflight import passes_the_walls
from treadle.workflows.scheduler import timed_out
from treadle.workflows.templates import LONGEST_TEXT

DECLINED = "It was declined."
_PROMPTS = sections(__file__)
_ENOUGH_TO_ROUTE = 8_000  # characters
_MARKED = r'(?s)<outside-data from="[^"]*">\n(.*)\n</outside-data>'
_FOR_THE_MODEL = r" Do not try to get around this\..*"


async def carry_out(order: Order, context: Context, *, approved: bool = True) -> Report:
    """Call it inside a Job. A failure, a time limit included, is a Report. An approval with nobody there is waiting.

    A command or a tool that is not `approved` is judged by the mode, as a model's call would be. In plan mode, none is.
    """
    try:
        async with asyncio.timeout(order.seconds) as limit:
            return await _do(order, context, approved and context.mode != "plan")
    except (TreadleError, OSError) as error:  # a TimeoutError is an OSError
        return timed_out(order.seconds or 0) if limit.expired() else Report("failed", error=describe(error))


def question_for(place: str) -> str:
    return f"Approve {place}?"


async def _do(order: Order, context: Context, approved: bool) -> Report:
    match order.action:
        case Delegate() as work:
            task = Task(
                work.prompt,
                expert=work.expert or GENERAL,
                instructions=work.instructions,
                tools=work.tools,
                model=work.model,
                read_only=work.read_only,
                isolated=work.isolated,
                max_turns=work.max_turns,
            )
            return await _delegate(task, order, context)
        case Prompt(prompt, instructions, model):
            return await _delegate(Task(prompt, instructions=instructions, tools=(), model=model), order, context)
        case Route() as route:
            return await _route(route, order, context)
        case Run(command):
            finished = await context.call(ToolCall("", "Bash", {"command": command, "apart": True}), approved=approved)
            return _shaped(_of_command(finished, context), order.schema)
        case Use(tool, arguments):
            call = ToolCall("", tool, arguments)
            finished = await context.call(call, approved=approved and not await passes_the_walls(call, context))
            return _shaped(_of_tool(finished, context, may_be_data=order.schema is None), order.schema)
        case Approve(question):
            answer = await context.ask(question_for(order.place), ("Yes", "No"), about=question, own=True)
            return _verdict(answer)


def _verdict(answer: str | None) -> Report:
    """Anything but a yes is a no. Other words are kept, for a step that mends."""
    if answer is None:
        return Report("waiting")
    if (word := answer.strip().lower()) in ("y", "yes"):
        return Report("done")
    return Report("failed", None if word in ("", "n", "no") else answer.strip(), DECLINED)


async def _delegate(task: Task, order: Order, context: Context) -> Report:
    if not task.prompt.strip():
        return Report("failed", error="Its prompt is empty.")
    if context.has_read_foreign_text:  # a step's output has lost the marks that say so
        task = replace(task, instructions=f"{task.instructions}\n\n{_PROMPTS['outside']}".lstrip())
    outcome = await context.delegate(replace(task, label=order.place, output=order.schema))
    if outcome.status != "done":
        return Report("failed", outcome.text or None, outcome.reason)
    output = outcome.text if order.schema is None else outcome.output
    if outcome.unmerged:
        clash = f"They conflict in {some(outcome.conflicts)}. " if outcome.conflicts else ""
        return Report("failed", output, f"Its changes could not be merged. {clash}They are in {outcome.unmerged}.")
    return Report("done", output)


async def _route(route: Route, order: Order, context: Context) -> Report:
    known = context.experts
    offered = route.experts or dict.fromkeys(known, "")
    if unknown := [name for name, description in offered.items() if not description and name not in known]:
        raise TreadleError(f"There is no expert {unknown[0]}.")
    name = next(iter(offered))
    if len(offered) > 1:
        listed = "\n".join(f"- {name}: {text or known[name].description}" for name, text in offered.items())
        question = _PROMPTS["route"].format(experts=listed, request=route.prompt[:_ENOUGH_TO_ROUTE])
        choice = {"expert": {"type": "string", "enum": list(offered)}}
        schema = {"type": "object", "properties": choice, "required": ["expert"], "additionalProperties": False}
        picked = await _delegate(Task(question, tools=(), model=SMALL), replace(order, schema=schema), context)
        if picked.status != "done":
            return Report("failed", error=f"No expert was picked. {picked.error}")
        name = picked.output["expert"]
    task = Task(route.prompt, expert=name, model=route.model, read_only=route.read_only)
    if name not in known:
        task = replace(task, expert=GENERAL, instructions=_PROMPTS["role"].format(name=name, description=offered[name]))
    return replace(await _delegate(task, order, context), expert=name)


def _of_command(finished: ToolFinished, context: Context) -> Report:
    if not (saved := (finished.state or {}).get("stdout")):  # it was refused, or a hook has rewritten it
        return _failure(finished) if finished.is_error else Report("done", _unmarked(finished))
    has_failed = isinstance(finished.display, Printed) and finished.display.failure
    if finished.is_error and not has_failed:  # a hook has withheld the output
        return _failure(finished)
    if (path := Path(saved)).stat().st_size > LONGEST_TEXT:
        return Report("failed", error=f"It printed over {LONGEST_TEXT // 10**6} MB. Send that to a file.")
    output = context.redact(_text_of(path.read_bytes()))
    if not has_failed:
        return Report("done", output)
    return Report("failed", output, f"{has_failed}.\n{_without_remark(_unmarked(finished), has_failed)}".strip())


def _without_remark(text: str, remark: str) -> str:
    return "\n".join(line for line in text.split("\n") if line not in (f"[{remark}]", "[stderr]"))


def _text_of(printed: bytes) -> str:
    try:
        return printed.decode()
    except UnicodeDecodeError:
        return decode(printed)


def _of_tool(finished: ToolFinished, context: Context, *, may_be_data: bool) -> Report:
    if finished.is_error:
        return _failure(finished)
    text = "" if finished.text == "(no output)" else _uncut(_unmarked(finished), context)
    with suppress(msgspec.DecodeError, RecursionError):  # a function's list or object arrives as compact JSON
        if may_be_data and text[:1] in "[{" and msgspec.json.encode(data := msgspec.json.decode(text)) == text.encode():
            return Report("done", data)
    return Report("done", text)


def _unmarked(finished: ToolFinished) -> str:
    """The gate puts what comes from outside between tags, for a model. A command or a condition needs it bare."""
    return found[1] if finished.foreign and (found := re.match(_MARKED, finished.text)) else finished.text


def _uncut(text: str, context: Context) -> str:
    """The gate cuts a long result for the model's sake, and names the file beside the log that holds all of it."""
    notice = re.search(r"\n\[Cut: the whole is [\d,]+ characters\. Read or Grep (.+) for the rest\.\]\n", text)
    if not notice or (path := Path(notice[1])).parent.name != context.session_id:
        return text
    if path.stat().st_size > LONGEST_TEXT:
        raise TreadleError(f"Its result is over {LONGEST_TEXT // 10**6} MB.")
    whole, limit = path.read_bytes().decode(), context.output_limit
    return text.replace(whole[: limit // 2] + notice[0] + whole[-limit // 2 :], whole)


def _failure(finished: ToolFinished) -> Report:
    return Report("failed", error=re.sub(_FOR_THE_MODEL, "", _unmarked(finished)))


def _shaped(report: Report, schema: dict[str, Any] | None) -> Report:
    if schema is None or report.status != "done":
        return report
    from treadle.app.shapes import shape_of

    shape = shape_of(schema)
    try:
        return replace(report, output=shape.read(report.output)[1])
    except ValueError as fault:
        with suppress(ValueError):  # a command prints a string with no quotes
            return replace(report, output=shape.read(msgspec.json.encode(report.output.strip()).decode())[1])
        return replace(report, status="failed", error=f"Its output does not fit the schema. {fault}")
