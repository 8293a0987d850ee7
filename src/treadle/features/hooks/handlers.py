"""Runs one hook of each type."""

import json
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from treadle.core.context import Context
from treadle.core.encoding import decode
from treadle.core.errors import TreadleError
from treadle.core.messages import Json, ToolCall
from treadle.core.prompts import sections
from treadle.core.protocols import Host, Sink
from treadle.core.teams import EXPLORE, Task
from treadle.features.hooks.answers import Printed
from treadle.features.hooks.config import Handler

Post = Callable[[str, Mapping[str, str], bytes], Awaitable[tuple[int, bytes]]]
"""Takes an address, headers and a body. Returns the status and the body."""

Run = Callable[[Sequence[str], Path, Mapping[str, str], bytes, Sequence[Sink]], Awaitable[int]]
"""Takes a command, a folder, variables, stdin, and readers for stdout and stderr. Returns the exit code."""

MOST_BYTES = 4_000_000  # of each stream; JSON that rewrites a call can hold a whole file
_LONGEST_FOR_A_MODEL = 40_000
_MOST_TURNS = 50


async def run_command(handler: Handler, payload: Json, variables: Mapping[str, str], run: Run, host: Host) -> Printed:
    if handler.args is None:
        # A path that would need quotes is left for the shell to take from the variable.
        plain = {name: value for name, value in variables.items() if re.fullmatch(r"[\w@%+=:,./-]+", value)}
        argv = ["-c", _expanded(handler.command, plain)]
    else:
        argv = ["-c", 'exec "$@"', "bash", *(_expanded(word, variables) for word in (handler.command, *handler.args))]
    return await run_bash(argv, _encoded(payload) + b"\n", variables, run, host)


async def run_bash(
    arguments: Sequence[str], stdin: bytes, variables: Mapping[str, str], run: Run, host: Host
) -> Printed:
    if not (bash := host.which("bash")):
        raise TreadleError("bash is not installed.")
    stdout, stderr, env = bytearray(), bytearray(), {**host.env, **variables}
    code = await run([bash, "--norc", *arguments], host.root, env, stdin, [_into(stdout), _into(stderr)])
    return Printed(code, decode(bytes(stdout)), decode(bytes(stderr)))


async def run_http(handler: Handler, payload: Json, post: Post, context: Context) -> Printed:
    def value_of(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        return context.host.env.get(name, "") if name in handler.allowed_env_vars else ""

    headers = {name.lower(): re.sub(r"\$\{(\w+)\}|\$(\w+)", value_of, text) for name, text in handler.headers.items()}
    status, body = await post(handler.url, {"content-type": "application/json", **headers}, _encoded(payload))
    if not 200 <= status < 300:
        raise TreadleError(f"The server answered {status}.")
    return Printed(0, decode(body))


async def run_prompt(handler: Handler, payload: Json, context: Context) -> Printed:
    return _verdict_in(
        await context.consult("Running a hook", sections(__file__)["Judge"], _question(handler, payload))
    )


async def run_agent(handler: Handler, payload: Json, context: Context) -> Printed:
    label, judge = f"{payload['hook_event_name']} hook", sections(__file__)["Judge"]
    outcome = await context.delegate(Task(_question(handler, payload), label, EXPLORE, judge, max_turns=_MOST_TURNS))
    if outcome.status != "done":
        raise TreadleError(outcome.reason)
    return _verdict_in(outcome.text)


def _question(handler: Handler, payload: Json) -> str:
    event = json.dumps(payload, ensure_ascii=False)[:_LONGEST_FOR_A_MODEL]
    prompt = handler.prompt if "$ARGUMENTS" in handler.prompt else f"{handler.prompt}\n\n$ARGUMENTS"
    return prompt.replace("$ARGUMENTS", event)


def _verdict_in(reply: str) -> Printed:
    try:
        verdict = json.loads(reply[reply.index("{") : reply.rindex("}") + 1], strict=False)
    except ValueError:
        verdict = {}
    if not isinstance(passes := verdict.get("ok"), bool):
        raise TreadleError("The model gave no verdict.")
    return Printed(0) if passes else Printed(2, stderr=str(verdict.get("reason") or ""))


async def run_mcp_tool(handler: Handler, payload: Json, context: Context) -> Printed:
    name = f"mcp__{handler.server.replace(':', '_')}__{handler.tool}"  # a plugin's is written plugin:NAME:SERVER
    finished = await context.call(ToolCall("", name, _filled(handler.input, payload)), approved=True)
    if finished.is_error:
        raise TreadleError(finished.text)
    answer = re.search(r"(?s)^<outside-data [^>]*>\n(\{.*\})\n</outside-data>", finished.text)
    return Printed(0, answer[1] if answer else finished.text)  # other text stays marked as coming from outside


def _filled(value: Any, payload: Json) -> Any:
    """With the event's fields in place of the likes of ${tool_input.file_path}."""

    def field_at(match: re.Match[str]) -> str:
        found = reduce(lambda at, key: at.get(key, "") if isinstance(at, dict) else "", match[1].split("."), payload)
        return found if isinstance(found, str) else json.dumps(found, ensure_ascii=False)

    if isinstance(value, dict):
        return {key: _filled(item, payload) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, payload) for item in value]
    return re.sub(r"\$\{([\w.]+)\}", field_at, value) if isinstance(value, str) else value


def _expanded(text: str, variables: Mapping[str, str]) -> str:
    return re.sub(r"\$\{(\w+)\}", lambda match: variables.get(match[1], match[0]), text)


def _encoded(payload: Json) -> bytes:
    """With no spaces, since hooks that grep their input expect none."""
    return json.dumps(payload, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def _into(kept: bytearray) -> Sink:
    return lambda chunk: kept.extend(chunk[: MOST_BYTES - len(kept)])
