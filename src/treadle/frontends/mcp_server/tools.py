"""The tools: a whole run, and the calls that need no model."""

import os
from typing import Annotated, Any

import mcp_types as types
import msgspec
from msgspec import Struct

from treadle.app.mcp.offered_tools import Offer, offers_of
from treadle.core import schema, threads
from treadle.core.commands import Job
from treadle.core.context import Context
from treadle.core.effects import is_within
from treadle.core.errors import TreadleError
from treadle.core.events import ToolFinished
from treadle.core.messages import Json, ToolCall
from treadle.core.text import one_line, suggestion
from treadle.core.tool import about
from treadle.engine.session import Session
from treadle.engine.views import NetChange
from treadle.frontends.checks import check_lines
from treadle.frontends.mcp_server.agents import Agents, Client
from treadle.frontends.mcp_server.nesting import DEEPEST
from treadle.frontends.mcp_server.operations import Operation, Operations
from treadle.frontends.mcp_server.results import CallResult, ChangedFile, RunResult, tool_result
from treadle.frontends.mcp_server.session_pool import SessionPool
from treadle.store.sessions import Sessions

RUN = "Run"
MOST_FILES = 1_000

_RUN = (
    "Hands a task to Treadle, a coding agent that reads and edits this project's files, runs commands and tests, and "
    "works until the task is done. It does not see your conversation, so say all that it needs. It can take minutes. "
    "Returns its answer, the files that it changed, and what it was not allowed to do. It works in {mode} permission "
    "mode, which only the user can change."
)


class RunInput(Struct, forbid_unknown_fields=True):
    prompt: Annotated[str, about("The task or question, in full")]
    session_id: Annotated[str, about("From an earlier result, to go on with that conversation")] = ""


class Tools:
    def __init__(self, agents: Agents, pool: SessionPool, operations: Operations) -> None:
        self._agents, self._pool, self._operations = agents, pool, operations

    async def listed_for(self, client: Client) -> list[types.Tool]:
        async with self._pool.lent_to(client) as pooled:
            offers = offers_of(pooled.session, pooled.loaded.settings)
            mode = pooled.session.overview.mode
        run = Offer(RUN, "Run Treadle", _RUN.format(mode=mode), RunInput, only_reads=False)
        return [_listed(run, RunResult), *(_listed(offer, CallResult) for offer in offers)]

    async def call(self, name: str, arguments: Json, operation: Operation) -> types.CallToolResult:
        if name == RUN:
            return await self._run(schema.parse(arguments, RunInput, RUN), operation)
        async with self._pool.lent_to(operation.client) as pooled:
            offers = {offer.name: offer for offer in offers_of(pooled.session, pooled.loaded.settings)}
            if name not in offers:
                name, known = one_line(name), [RUN, *offers]
                raise TreadleError(f"There is no tool {name}.{suggestion(name, known)} There are: {', '.join(known)}.")
            checked = msgspec.to_builtins(schema.parse(arguments, offers[name].input_type, name))
            given = {key: value for key, value in checked.items() if arguments.get(key) is not None}
            return await _pass_the_gate(ToolCall("", name, given), pooled.session, operation)

    async def _run(self, args: RunInput, operation: Operation) -> types.CallToolResult:
        """The prompt is only text: a slash command or an @ in it would act with the rights of a person."""
        if operation.client.depth >= DEEPEST:
            raise TreadleError(
                f"This call comes from inside {DEEPEST} runs of Treadle, which is the limit. Do it yourself."
            )
        async with await self._open(args.session_id, operation.client) as session:
            result = await operation.follow(session, session.stream(args.prompt))
            changes = await session.changes(len(session.rewind_points()), most_compared=0)
        if rest := len(changes[MOST_FILES:]):
            operation.warnings.append(f"{rest:,} more files were changed than are listed.")
        outcome = RunResult(
            answer=result.text,
            session_id=result.session_id,
            status=result.status,
            reason=result.reason,
            changed_files=[self._changed(change) for change in changes[:MOST_FILES]],
            checks=[text for text, _ in check_lines(result.checks)],
            cost_usd=result.usage.cost_usd,
            turns=result.turns,
            denials=operation.denials.listed,
            warnings=operation.warnings,
        )
        return tool_result(outcome, is_error=result.status != "done")

    async def _open(self, session_id: str, client: Client) -> Session:
        if not session_id:
            if client.caller.identity:
                await threads.call(self._check_room_for, client.user)
            return self._agents.of(client).session()
        if not Sessions(self._agents.root, client.user).is_own(session_id):
            advice = "Give a whole session_id from an earlier result, or none for a new session."
            raise TreadleError(f"You have no session {one_line(session_id)} in this project. {advice}")
        await self._operations.free(session_id)
        await self._pool.free(session_id)
        try:
            session: Session = await threads.call(self._agents.of(client).session, session_id)  # its log may be long
        except TreadleError as error:
            if error.fault == "busy":
                raise TreadleError(f"Session {session_id} is in use. Wait for it, or start a new session.") from None
            raise
        return session

    def _check_room_for(self, user: str) -> None:
        """Only a log says whose it is, so none is read while the whole team has fewer than one user may."""
        root, most = self._agents.root, self._agents.settings.limits.sessions_per_user
        if len(Sessions(root).ids()) >= most and len(Sessions(root, user).ids()) >= most:
            advice = "Go on with one of them, or ask the operator to delete some."
            raise TreadleError(f"You have {most:,} sessions (server.limits.sessionsPerUser). {advice}")

    def _changed(self, change: NetChange) -> ChangedFile:
        root = str(self._agents.root)
        path = os.path.relpath(change.path, root) if is_within(change.path, root) else change.path
        match change.what:
            case "new" | "deleted" as fate:
                return ChangedFile(path, fate)
        return ChangedFile(path, "modified")


async def _pass_the_gate(call: ToolCall, session: Session, operation: Operation) -> types.CallToolResult:
    """As a job's call, since a call that is given to `stream` counts as approved."""
    finished: list[ToolFinished] = []

    async def make_call(context: Context) -> str:
        finished.append(await context.call(call))
        return ""

    result = await operation.follow(session, session.stream(Job(f"{call.name} for an MCP client", make_call)))
    text = "\n".join(filter(None, (*(one.text for one in finished), result.reason)))
    is_error = result.status != "done" or any(one.is_error for one in finished)
    return tool_result(CallResult(text, session.id, operation.denials.listed), is_error=is_error)


def _listed(offer: Offer, result_type: type[Struct]) -> types.Tool:
    hints = types.ToolAnnotations(
        read_only_hint=offer.only_reads,
        destructive_hint=not offer.only_reads,
        idempotent_hint=offer.only_reads,
        open_world_hint=offer.name == RUN,
    )
    return types.Tool(
        name=offer.name,
        title=offer.title,
        description=offer.description,
        input_schema=schema.advertised(offer.input_type) | {"additionalProperties": False},
        output_schema=_without_references(msgspec.json.schema(result_type)),
        annotations=hints,
    )


def _without_references(whole: Json) -> Json:
    """The protocol wants an object at the top, and some clients follow no reference. Null must stay allowed."""

    def inlined(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            return inlined(whole["$defs"][node["$ref"].rpartition("/")[2]])
        return {key: inlined(value) for key, value in node.items()}

    top: Json = inlined(whole)
    return top
