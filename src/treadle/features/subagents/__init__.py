"""Agent: hands a task to a child with a fresh context, and gets back only its conclusion."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, TypeVar

from msgspec import Meta, Struct
from msgspec.structs import replace

from treadle.core.commands import Command
from treadle.core.context import Context
from treadle.core.display import Table
from treadle.core.effects import Effect, Invoke
from treadle.core.errors import ToolError
from treadle.core.events import AgentStarted, LoggedEvent, RunStarted, UserSaid
from treadle.core.extension import Extension
from treadle.core.messages import ToolCall
from treadle.core.prompts import sections
from treadle.core.teams import EXPLORE, GENERAL, SMALL, Expert, expert_named
from treadle.core.text import escape_note_tags, fair_share, harmless, one_line
from treadle.core.tool import UNLISTED, Tool, ToolOutput, about

if TYPE_CHECKING:
    from treadle.features.subagents.supervising import Supervisor

PROMPTS = sections(__file__)
BUILT_IN = (
    Expert(GENERAL, PROMPTS[GENERAL]),
    Expert(
        EXPLORE,
        PROMPTS[EXPLORE],
        PROMPTS["Explore's prompt"],
        tools=("Read", "Glob", "Grep", "CodeSearch", "Bash"),
        model=SMALL,
        read_only=True,
    ),
)

_MOST_CHARACTERS_LISTED = 12_000
_FOR_TASKS = {"TaskOutput": "AgentOutput", "TaskStop": "AgentStop"}  # Claude Code's serve commands and agents alike

Input = TypeVar("Input", bound=Struct)


class AgentSettings(Struct, rename="camel"):
    max_depth: Annotated[int, Meta(ge=0, le=10)] = 2
    """Generations below the main agent. 0 takes the `Agent` tool away."""
    max_total: Annotated[int, Meta(ge=1)] = 50
    """Children that models start for one prompt."""
    max_at_once: Annotated[int, Meta(ge=1, le=1_000)] = 10
    """Children at work at each depth."""
    max_turns: Annotated[int, Meta(ge=1)] = 300
    """Turns of one child."""


class _TeamTool(Tool[Input]):
    def __init__(self, feature: "Subagents") -> None:
        self.feature, self.description = feature, PROMPTS[self.name]

    def effects(self, args: Input, context: Context) -> Sequence[Effect]:
        return []


class AgentInput(Struct):
    prompt: Annotated[str, Meta(min_length=1)]
    description: Annotated[str, about("3-5 words")] = ""
    subagent_type: Annotated[str, about(f"{GENERAL}, or {EXPLORE} to only read")] = ""
    run_in_background: bool = False
    isolation: Annotated[str, about("Own git copy, merged back", extra_json_schema={"enum": ["worktree"]})] = ""
    model: Annotated[str, UNLISTED] = ""
    resume: Annotated[str, UNLISTED] = ""


class AgentTool(_TeamTool[AgentInput]):
    name = "Agent"
    input_type = AgentInput

    def effects(self, args: AgentInput, context: Context) -> Sequence[Effect]:
        if args.resume:
            return [Invoke(self.feature.child_named(args.resume).expert)]
        return [Invoke(expert_named(args.subagent_type.strip() or GENERAL, context.experts).name)]

    def subject(self, args: AgentInput) -> str:
        return args.description or args.prompt

    async def run(self, args: AgentInput, context: Context) -> ToolOutput:
        if args.resume:
            return await self.feature.supervisor.follow_up(self.feature.child_named(args.resume), args.prompt, context)
        return await self.feature.supervisor.start(args, context)


class MessageInput(Struct):
    to: Annotated[str, about("Its agent_id")]
    message: Annotated[str, Meta(min_length=1)]


class SendMessage(_TeamTool[MessageInput]):
    name = "SendMessage"
    input_type = MessageInput
    deferred = True

    def effects(self, args: MessageInput, context: Context) -> Sequence[Effect]:
        return [Invoke(self.feature.child_named(args.to).expert)]

    def subject(self, args: MessageInput) -> str:
        return f"{args.to} {args.message}"

    async def run(self, args: MessageInput, context: Context) -> ToolOutput:
        return await self.feature.supervisor.follow_up(self.feature.child_named(args.to), args.message, context)


class ChildInput(Struct):
    agent_id: str


class AgentOutput(_TeamTool[ChildInput]):
    name = "AgentOutput"
    input_type = ChildInput
    deferred = True

    async def run(self, args: ChildInput, context: Context) -> ToolOutput:
        return await self.feature.supervisor.wait_for(self.feature.child_named(args.agent_id).agent_id)


class AgentStop(_TeamTool[ChildInput]):
    name = "AgentStop"
    input_type = ChildInput
    deferred = True

    async def run(self, args: ChildInput, context: Context) -> ToolOutput:
        return await self.feature.supervisor.stop(self.feature.child_named(args.agent_id).agent_id)


class Roster(Struct, frozen=True):
    """What the app tells the feature."""

    own_children: Callable[[], Sequence[AgentStarted]]
    is_denied: Callable[[str], bool]  # takes an expert's name
    faults: Callable[[], Sequence[str]]  # in the experts' files


class Subagents(Extension):
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._supervisor: Supervisor | None = None
        self._is_new_run = False
        self.tools = [AgentTool(self), SendMessage(self), AgentOutput(self), AgentStop(self)]
        self.commands = [Command("agents", "List the kinds of subagent", self._show)]

    @property
    def supervisor(self) -> "Supervisor":
        if self._supervisor is None:
            from treadle.features.subagents.supervising import Supervisor

            self._supervisor = Supervisor()
        return self._supervisor

    def child_named(self, name: str) -> AgentStarted:
        children = self._roster.own_children()
        if child := next((one for one in reversed(children) if name.strip() in (one.agent_id, one.label)), None):
            return child
        raise ToolError(f"You have no subagent {name}. Yours: {', '.join(one.name for one in children) or 'none'}.")

    def on_event(self, event: LoggedEvent) -> None:
        if isinstance(event, RunStarted):
            self._is_new_run = True
            self._supervisor = None  # its children ended with the last run
        elif isinstance(event, UserSaid) and self._supervisor:
            self.supervisor.wake()

    async def before_request(self, context: Context) -> None:
        if self._is_new_run and any(tool.name == AgentTool.name for tool in context.briefing.tools):
            self._list(context)
        if self._is_new_run and self._roster.own_children():
            self.supervisor.tell_of_unheard(context)
        self._is_new_run = False
        if self._supervisor:
            self.supervisor.deliver(context)

    async def before_tool(self, call: ToolCall, context: Context) -> ToolCall:
        task_id = call.input.get("task_id")
        if call.name in _FOR_TASKS and any(task_id == one.agent_id for one in self._roster.own_children()):
            return replace(call, name=_FOR_TASKS[call.name], input={"agent_id": task_id})
        return call

    async def before_finish(self, context: Context) -> None:
        if self._supervisor:
            await self.supervisor.wait_for_news(context)

    def _list(self, context: Context) -> None:
        own = [one for one in context.experts.values() if one.source and not self._roster.is_denied(one.name)]
        room = _MOST_CHARACTERS_LISTED - sum(len(one.name) + 3 for one in own)
        width = max(fair_share((len(one.description) for one in own), room), 20)
        lines = [PROMPTS["Listing"], *(f"{one.name}: {one_line(one.description, width)}" for one in own)]
        context.note(escape_note_tags(harmless("\n".join(lines))) if own else "", "experts")
        for fault in self._roster.faults():
            context.warn_once(fault)

    async def _show(self, _: str, context: Context) -> Table:
        rows = [(one.name, one.model or "", one_line(one.description, 160)) for one in context.experts.values()]
        return Table((*rows, *(("", "", fault) for fault in self._roster.faults())))
