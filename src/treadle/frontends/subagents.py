"""The subagents of a run and what each is doing, as a view of the events."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct, field

from treadle.core import events


class Subagent(Struct):
    started: events.AgentStarted
    has_begun: bool = False  # until then, it waits for its turn
    is_asking: bool = False
    calls: int = 0
    tokens: int = 0
    running: dict[str, events.ToolDecided] = field(default_factory=dict)
    latest: events.ToolDecided | None = None

    def take(self, event: events.Event) -> None:
        match event:
            case events.RunStarted():
                self.has_begun = True
            case events.Replied(reply):
                self.tokens += reply.usage.total_tokens
            case events.ApprovalRequested() | events.QuestionAsked():
                self.is_asking = True
            case events.ToolDecided(call):
                self.running[call.id] = self.latest = event
                self.is_asking = False
            case events.ToolFinished(call_id):
                self.running.pop(call_id, None)
                self.calls += 1
                self.is_asking = False


class Subagents:
    def __init__(self) -> None:
        self.at_work: dict[str, Subagent] = {}
        self.ended = 0

    def take(self, event: events.Event) -> None:
        match event:
            case events.RunStarted():
                self.at_work, self.ended = {}, 0
            case events.AgentStarted(agent_id):
                self.at_work[agent_id] = Subagent(event)
            case events.Relayed(agent_id, inner) if agent_id in self.at_work:
                self.at_work[agent_id].take(inner)
            case events.AgentEnded(agent_id) if agent_id in self.at_work:
                del self.at_work[agent_id]
                self.ended += 1

    def tree(self) -> Iterator[tuple[str, Subagent]]:
        """The subagents that have begun, each after its parent, and with the branch drawn before its name."""
        children = defaultdict[str, list[Subagent]](list)
        for subagent in self.at_work.values():
            if subagent.has_begun:
                children[subagent.started.parent_id].append(subagent)

        def below(parent_id: str, margin: str) -> Iterator[tuple[str, Subagent]]:
            for subagent in children[parent_id]:
                is_last = subagent is children[parent_id][-1]
                yield margin + ("└ " if is_last else "├ "), subagent
                yield from below(subagent.started.agent_id, margin + ("  " if is_last else "│ "))

        return below("", "")
