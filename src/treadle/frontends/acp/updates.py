"""A session's events as the protocol's updates. A stored session goes through the same."""

import base64
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from acp import schema

from treadle.app.language import tr
from treadle.core import events
from treadle.core.display import Checklist
from treadle.core.messages import Attachment, Reply, Thinking, sources_in
from treadle.core.text import harmless, one_line, well_formed
from treadle.frontends.acp import markdown
from treadle.frontends.acp.calls import Card, Cards, words
from treadle.frontends.checks import check_lines
from treadle.frontends.rewinds import rewind_lines
from treadle.store.home import treadle_home

Update = Any  # the SDK has no name for the union

_LONGEST_TITLE = 70


class Updates:
    def __init__(self, cards: Cards, root: Path, past: Sequence[events.LoggedEvent], *, has_notices: bool) -> None:
        titles = [event.title for event in past if isinstance(event, events.Titled)]
        prompts = (one_line(event.text, _LONGEST_TITLE) for event in past if isinstance(event, events.UserSaid))
        self.title = titles[-1] if titles else next(prompts, "")
        self.is_replay = False
        self._cards, self._root, self._has_notices = cards, root, has_notices
        self._open: dict[str, Card] = {}  # cards that have not ended
        self._decided: dict[str, events.ToolDecided] = {}
        self._changes: dict[str, tuple[events.FileChange, ...]] = {}  # by call
        self._agents: dict[str, tuple[str, str]] = {}  # the name and the card of each
        self._message_id = ""
        self._has_thought = self._has_written = False  # in deltas, which a stored session lacks
        self._needs_gap = False  # for editors that run one message into the next
        self._has_job = False
        self._progress = ""

    async def of(self, event: events.Event) -> list[Update]:
        agent_id, inner = (event.agent_id, event.event) if isinstance(event, events.Relayed) else ("", event)
        if isinstance(inner, events.ToolFinished):
            return await self._finished(inner, agent_id)
        if isinstance(event, events.ApprovalRequested) and not self.is_replay:
            return [self.card(event.id, await self._cards.asking(event))]
        return [*self._of_call(inner, agent_id), *(() if agent_id else self._of_conversation(event))]

    def card(self, card_id: str, card: Card) -> Update:
        """Start a card, or change one that is open."""
        is_new = card_id not in self._open
        self._open[card_id] = self._open.get(card_id, {}) | card
        if card.get("status") in ("completed", "failed"):
            del self._open[card_id]
        if is_new:
            self._needs_gap = False
        return (schema.ToolCallStart if is_new else schema.ToolCallProgress)(tool_call_id=card_id, **card)

    def open_card(self, card_id: str) -> Card | None:
        return self._open.get(card_id)

    def say(self, text: str) -> Update:
        """A whole message of Treadle's own, in Markdown."""
        gap = "\n\n" if self._needs_gap else ""
        self._needs_gap = False
        return schema.AgentMessageChunk(content=_text(f"{gap}{text}\n\n"), message_id=str(uuid.uuid4()))

    def remark(self, text: str, severity: Literal["info", "warning"] = "warning") -> Update:
        if self._has_notices and not self.is_replay and text.strip():
            return schema.SessionUpdateNotice(severity=severity, title=well_formed(harmless(tr(text))))
        return self.say(markdown.quoted(tr(text)))

    def end_cards(self) -> list[Update]:
        self._decided = {}
        self._changes = {}
        self._agents = {}
        return [self.card(card_id, {"status": "failed"}) for card_id in list(self._open)]

    def _of_call(self, event: events.Event, agent_id: str) -> Iterator[Update]:
        name, own_card = self._agents.get(agent_id, ("", ""))
        match event:
            case events.ToolDecided(call):
                self._decided[card_id := _card_id(agent_id, call.id)] = event
                yield self.card(card_id, self._cards.started(event, name))
            case events.ToolProgress(call_id, text) if (card_id := _card_id(agent_id, call_id)) in self._open:
                yield self.card(card_id, {"content": [words(markdown.output(text))]})
            case events.FilesChanged(call_id, changes) if not (self.is_replay or event.unsure):
                self._changes[call_id] = changes
            case events.Replied(reply) if own_card in self._open and reply.text.strip():
                yield self.card(own_card, {"content": [words(reply.text)]})

    async def _finished(self, finished: events.ToolFinished, agent_id: str) -> list[Update]:
        card_id = _card_id(agent_id, finished.call_id)
        changes = self._changes.pop(finished.call_id, ())
        if not (decided := self._decided.pop(card_id, None)):  # the run has ended before its turn, or its approval
            return [self.card(card_id, {"status": "failed"})] if card_id in self._open else []
        updates = [self.card(card_id, await self._cards.finished(decided, finished, changes))]
        if isinstance(todos := finished.display, Checklist) and not agent_id:
            entries = [schema.PlanEntry(content=one.text, status=one.status, priority="medium") for one in todos.items]
            updates.append(schema.AgentPlanUpdate(entries=entries))
        return updates

    def _of_conversation(self, event: events.Event) -> Iterator[Update]:
        match event:
            case events.RunStarted():
                self._has_job = False
                self._needs_gap = False
                self._progress = ""
                yield from self.end_cards()  # of a run that was killed
            case events.UserSaid(text, pictures):
                yield from self._prompted(text, pictures)
            case events.JobStarted(title):
                self._has_job = True
                yield from self._prompted(title, ())
            case events.Titled(title):
                self.title = title
            case events.RequestSent():
                self._begin_reply()
            case events.ThinkingDelta(text):
                yield from self._thought(text)
            case events.TextDelta(text):
                yield from self._answer(text)
            case events.Replied(reply):
                yield from self._replied(reply)
            case events.AgentStarted(agent_id):
                self._agents[agent_id] = event.name, (card_id := f"{agent_id}:{uuid.uuid4()}")
                yield self.card(card_id, {"title": harmless(event.name), "kind": "think", "status": "in_progress"})
            case events.AgentEnded(agent_id) if agent_id in self._agents:
                yield self._agent_ended(event)
            case events.QuestionAsked(about=about) if about:
                yield self.say(about)
            case events.Compacted():
                yield self.say(markdown.quoted(tr(event.report)))
            case events.Rewound():
                yield self.say(markdown.quoted("\n".join(tr(text) for text, _ in rewind_lines(event, str(self._root)))))
            case events.Result():
                yield from self.end_cards()
                if self._has_job and event.text.strip():
                    yield self.say(event.text)
                if checks := "\n".join(tr(text) for text, _ in check_lines(event.checks)):
                    yield self.say(markdown.quoted(checks))
            case _ if not self.is_replay:
                yield from self._in_passing(event)

    def _in_passing(self, event: events.Event) -> Iterator[Update]:
        match event:
            case events.Retrying(reason, _, wait_seconds):
                yield from self._start_over(f"{reason} Trying again in {wait_seconds:.1f} s.")
            case events.ModelSwitched(cause="planning" | "planned" | "chosen"):
                yield self.remark(event.report, "info")
            case events.ModelSwitched() | events.Stripped():
                yield from self._start_over(event.report)
            case events.Progress(label) if label != self._progress:
                self._progress = label
                yield self.remark(label, "info")
            case events.HostDecided(_, host, allowed=False):
                yield self.remark(f"Blocked a connection to {host}. {event.reason}")
            case events.RuleAdded(rule):
                yield self.remark(f"Allowed from now on: {rule}", "info")
            case events.Warned(text, routine):
                yield self.remark(text, "info" if routine else "warning")

    def _prompted(self, text: str, pictures: tuple[Attachment, ...]) -> Iterator[Update]:
        self.title = self.title or one_line(text, _LONGEST_TITLE)
        if self.is_replay:
            message_id = str(uuid.uuid4())
            yield schema.UserMessageChunk(content=_text(text), message_id=message_id)
            for picture in pictures:
                with suppress(OSError):
                    data = base64.b64encode((treadle_home() / "sessions" / picture.blob).read_bytes()).decode()
                    image = schema.ImageContentBlock(data=data, mime_type=picture.media_type)
                    yield schema.UserMessageChunk(content=image, message_id=message_id)

    def _begin_reply(self) -> None:
        self._message_id = str(uuid.uuid4())
        self._has_thought = False
        self._has_written = False

    def _thought(self, text: str) -> Iterator[Update]:
        if text:
            self._has_thought = True
            yield schema.AgentThoughtChunk(content=_text(text), message_id=f"{self._message_id}-thought")

    def _answer(self, text: str) -> Iterator[Update]:
        if text.strip() or (text and self._has_written):
            if self._needs_gap and not self._has_written:
                text = f"\n\n{text}"
            self._has_written = self._needs_gap = True
            yield schema.AgentMessageChunk(content=_text(text), message_id=self._message_id)

    def _replied(self, reply: Reply) -> Iterator[Update]:
        if not self._has_thought:
            yield from self._thought("".join(block.text for block in reply.blocks if isinstance(block, Thinking)))
        if not self._has_written:
            yield from self._answer(reply.text)
        if reply.stop == "length":  # the next reply goes on from where this one stops
            self._needs_gap = False
        if sources := sources_in(reply.citations):
            yield self.say(markdown.quoted("\n".join(tr(f"Source: {source}") for source in sources)))

    def _start_over(self, reason: str) -> Iterator[Update]:
        if self._has_written:  # which no update can take back
            yield self.say(markdown.quoted(tr("The unfinished reply above is dropped.")))
        self._begin_reply()
        yield self.remark(reason)

    def _agent_ended(self, ended: events.AgentEnded) -> Update:
        _, card_id = self._agents.pop(ended.agent_id)
        remarks = [words(markdown.quoted(tr(text))) for text in (ended.reason, ended.unmerged) if text]
        content = [*self._open[card_id].get("content", ()), *remarks]
        return self.card(card_id, {"status": "completed" if ended.status == "done" else "failed", "content": content})


def _card_id(agent_id: str, call_id: str) -> str:
    """A call's request for approval has the same id."""
    return f"{agent_id}/{call_id}" if agent_id else call_id


def _text(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(text=well_formed(text))
