"""One agent's children during one run: starts them, and brings their conclusions back."""

import asyncio
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from treadle.core.context import Context
from treadle.core.display import Summary
from treadle.core.errors import ToolError
from treadle.core.events import AgentEnded, AgentStarted, RequestSent
from treadle.core.messages import is_users
from treadle.core.teams import GENERAL, Child, Outcome, Task, expert_named, outcome_or_stop
from treadle.core.text import count, escape_note_tags, one_line
from treadle.core.tool import ToolOutput
from treadle.features.subagents import PROMPTS, AgentInput

_AT_WORK = "subagents at work"


class _Background(NamedTuple):
    label: str
    child: Child
    ending: asyncio.Task[Outcome]


class Supervisor:
    def __init__(self) -> None:
        self._background: dict[str, _Background] = {}  # until the model has heard
        self._heard: dict[str, Outcome] = {}
        self._news = asyncio.Event()

    async def start(self, args: AgentInput, context: Context) -> ToolOutput:
        expert = expert_named(args.subagent_type.strip() or GENERAL, context.experts)
        if args.isolation not in ("worktree", "none", ""):  # the schema has no "", which Gemini refuses in an enum
            raise ToolError('`isolation` is "worktree", or left out.')
        label = one_line(args.description or args.prompt, 50)
        task = Task(args.prompt, label, expert.name, wished_model=args.model, by_model=True)
        child = context.start_child(replace(task, isolated=args.isolation == "worktree"))
        if not (args.run_in_background or expert.background):
            return _output(await outcome_or_stop(child))
        ending = asyncio.create_task(child.outcome())
        ending.add_done_callback(lambda _: self.wake())
        self._background[child.id] = _Background(label, child, ending)
        return ToolOutput(PROMPTS["Started"].format(id=child.id), display=Summary("In the background"))

    async def follow_up(self, started: AgentStarted, message: str, context: Context) -> ToolOutput:
        if entry := self._background.get(started.agent_id):
            if entry.child.steer(message):
                return ToolOutput("It gets the message with its next request.")
            await asyncio.wait([entry.ending])
            self.deliver(context)
        outcome = await context.delegate(Task(message, follows=started.agent_id, by_model=True))
        self._heard[started.agent_id] = outcome
        return _output(outcome)

    async def wait_for(self, agent_id: str) -> ToolOutput:
        if entry := self._background.get(agent_id):
            self._heard[agent_id] = await entry.child.outcome()
            self._background.pop(agent_id, None)
        if agent_id not in self._heard:
            raise ToolError(f"{agent_id} is not in the background. SendMessage can ask it for more.")
        return _output(self._heard[agent_id])

    async def stop(self, agent_id: str) -> ToolOutput:
        if entry := self._background.get(agent_id):
            entry.child.stop()
        return replace(await self.wait_for(agent_id), is_error=False)

    def wake(self) -> None:
        self._news.set()

    def deliver(self, context: Context) -> None:
        """Note each conclusion that has come in, and which children are still at work."""
        self._news.clear()
        for agent_id, (label, _, ending) in list(self._background.items()):
            if ending.done():
                del self._background[agent_id]
                outcome = self._heard[agent_id] = ending.result()
                told = f"{PROMPTS['Ended'].format(label=label)}\n{_capped(_output(outcome).text, context)}"
                context.note(escape_note_tags(told))
        lines = [f"{agent_id}: {label}" for agent_id, (label, *_) in self._background.items()]
        context.note("\n".join(["Subagents at work, by agent_id:", *lines]) if lines else "", _AT_WORK)

    async def wait_for_news(self, context: Context) -> None:
        """A run does not end before its children. The user can still be heard meanwhile."""
        while self._background and not context.has_news:
            await self._news.wait()
            self.deliver(context)

    def tell_of_unheard(self, context: Context) -> None:
        """Of the children that the last run took with it, whose conclusions the model still counts on."""
        listed = context.standing_notes.get(_AT_WORK, "").split("\n")[1:]
        unheard = {line.partition(":")[0]: line for line in listed}
        since_last_request = takewhile(lambda event: not isinstance(event, RequestSent), reversed(context.past))
        for event in reversed(list(since_last_request)):
            match event:
                case AgentStarted(agent_id, label, parent_id="") if event.call_id and not is_users(event.call_id):
                    unheard[agent_id] = f"{agent_id}: {label}"
                case AgentEnded(agent_id, unmerged=ref) if ref and agent_id in unheard:
                    unheard[agent_id] += f" (its changes are not merged: `git show {ref}`)"
        if unheard:
            context.note(escape_note_tags("\n".join([PROMPTS["Unheard"], *unheard.values()])))


def _output(outcome: Outcome) -> ToolOutput:
    text = f'{outcome.report}\n[agent_id "{outcome.agent_id}"; SendMessage sends it a follow-up.]'.lstrip()
    failed = outcome.is_failure
    totals = f"{count(outcome.turns, 'turn')}, {count(outcome.usage.total_tokens, 'token')}"
    return ToolOutput(text, failed, None if failed else Summary(totals), foreign=outcome.foreign)


def _capped(text: str, context: Context) -> str:
    """The gate caps a result, and nothing caps a note."""
    if len(text) <= context.output_limit:
        return text
    path, file = context.new_blob()
    with file:
        file.write(context.redact(text).encode(errors="replace"))
    half = context.output_limit // 2
    return f"{text[:half]}\n[The middle is left out. All of it is in {path}.]\n{text[-half:]}"
