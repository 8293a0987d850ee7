"""The conversation, as a view of the log."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from treadle.core.effects import Connect
from treadle.core.events import (
    AgentStarted,
    Always,
    Briefed,
    Compacted,
    Described,
    HostDecided,
    Identified,
    IdentityExpired,
    LoggedEvent,
    ModelSwitched,
    Noted,
    Overflowed,
    QuestionAsked,
    Replied,
    RequestSent,
    Result,
    Rewound,
    RuleAdded,
    RunStarted,
    Spent,
    Stripped,
    ToolDecided,
    ToolFinished,
    UserSaid,
    Withdrawn,
    brings_foreign_text,
)
from treadle.core.messages import (
    Attachment,
    Message,
    Reply,
    ToolCall,
    ToolResult,
    Turn,
    Usage,
    attachments_in,
    is_users,
)
from treadle.core.window import (
    after_compaction,
    as_note,
    tokens_in,
    tokens_in_briefing,
    tokens_in_message,
    withdrawn,
)

_OUTCOME_UNKNOWN = (
    "Outcome unknown: the run ended during this call, so it may have done all, part or none of its work. "
    "Check before you repeat it."
)
_NEVER_STARTED = "Not run: the run ended before this call started."
_NEVER_ANSWERED = "Not run: the run ended before the user answered."

_Branch = list[tuple[int, LoggedEvent]]
"""The events that no rewind has taken back, each with the number of its run."""


class History:
    """Folds events into messages.

    Results, notes and the user's words gather until a request is sent, and then become one
    message that never changes. So requests only append, and every call is followed by its
    result, in whatever order the events came and even if some were lost. Only a compaction starts afresh.
    """

    def __init__(self, events: Iterable[LoggedEvent] = ()) -> None:
        # What a rewind leaves as it is.
        self.briefings: dict[str, Briefed] = {}
        self.call_ids: set[str] = set()
        self.session_rules: list[str] = []
        self.known_hosts: set[str] = set()
        self.has_read_foreign_text = False
        self.usage = Usage()
        self.true_windows: dict[tuple[str, int], int] = {}  # by the model, and the window that it was thought to have
        self.refused_tools: dict[str, set[str]] = {}  # by the model
        self.refusing_formats: set[str] = set()
        self.users_open_calls: dict[str, ToolCall] = {}
        self.agents: dict[str, AgentStarted] = {}
        self.questions = 0
        self.has_had_a_user = False
        self.identified: Identified | None = None  # the latest, unless it has expired since
        self._guesses: list[tuple[str, int]] = []  # keys of `true_windows` that no reply has borne out yet
        self._runs_ever = 0
        self._abandoned: list[_Branch] = []  # each `_branch` before a rewind, for a redo
        self._start_over([])
        for event in events:
            self.apply(event)

    def _start_over(self, branch: _Branch) -> None:
        self.messages: list[Message] = []
        self.topics: dict[str, str] = {}  # the latest note on each
        self.state: dict[str, Any] = {}
        self.context_tokens = 0
        self.is_overrun = False
        self.carried = 0  # see `Request.carried`
        self.has_had_attachments = False
        self._attached: list[Attachment] = []
        self._calls: list[ToolCall] = []
        self._started: dict[str, bool] = {}  # by a call's id, whether the call has effects
        self._has_asked = False  # whether a question is the latest thing that the calls have done
        self._results: dict[str, ToolResult] = {}
        self._notes: list[str] = []
        self._said: list[str] = []
        self._awaiting_reply = False
        self._branch = branch
        self.events = [event for _, event in branch]
        for _, event in branch:
            self._fold(event)

    @property
    def runs(self) -> list[int]:
        """The numbers of the prompts that are part of the conversation."""
        return [number for number, event in self._branch if isinstance(event, RunStarted)]

    @property
    def has_news(self) -> bool:
        """Whether there are words that the model has not been sent."""
        return bool(self._notes or self._said)

    def apply(self, event: LoggedEvent) -> None:
        """Take in the next event of the log."""
        self._track_session(event)
        self._track_permissions(event)
        self._track_model_limits(event)
        if isinstance(event, Rewound) and event.conversation:
            self._rewind(event)
        self._branch.append((self._runs_ever, event))
        self.events.append(event)
        self._fold(event)

    def _track_session(self, event: LoggedEvent) -> None:
        match event:
            case Briefed():
                self.briefings[event.style] = event
            case RunStarted():
                self._runs_ever += 1
                self._abandoned.clear()
            case Replied(reply):
                self.usage += reply.usage
            case Spent(usage):
                self.usage += usage
            case QuestionAsked():
                self.questions += 1
            case AgentStarted():
                self.agents[event.agent_id] = event
            case ToolDecided(call) if is_users(call.id):
                self.users_open_calls[call.id] = call
            case ToolFinished(call_id):
                self.users_open_calls.pop(call_id, None)

    def _track_permissions(self, event: LoggedEvent) -> None:
        self.has_read_foreign_text |= brings_foreign_text(event)
        match event:
            case RuleAdded(rule, Always.SESSION):
                self.session_rules.append(rule)
            case ToolDecided(allowed=True):
                self.known_hosts.update(one.host for one in event.effects if isinstance(one, Connect) and not one.fixed)
            case HostDecided(allowed=True):
                self.known_hosts.add(event.host)
            case Identified():
                self.identified = event
                self.has_had_a_user = True
            case IdentityExpired():
                self.identified = None

    def _track_model_limits(self, event: LoggedEvent) -> None:
        """What providers have refused, so that it is not sent again."""
        match event:
            case Stripped("tool", model, name):
                self.refused_tools.setdefault(model, set()).add(name)
            case Stripped("format", model):
                self.refusing_formats.add(model)
            case Overflowed(model, _, window, believed):
                self.true_windows[model, believed] = window
                if event.is_guess:
                    self._guesses.append((model, believed))
            case Replied() | Spent():
                self._guesses = []
            case Result():
                for key in self._guesses:  # no smaller request has worked, so its length may not have been the fault
                    self.true_windows.pop(key, None)
                    self.is_overrun = False
                self._guesses = []

    def _rewind(self, event: Rewound) -> None:
        if not event.is_redo:
            self._abandoned.append(self._branch)
            self._start_over([entry for entry in self._branch if entry[0] < event.to])
        elif self._abandoned:
            self._start_over(self._abandoned.pop())

    def _fold(self, event: LoggedEvent) -> None:
        """Build the conversation. Unlike what the `_track` methods keep, this is built afresh after a rewind."""
        match event:
            case Briefed():
                self.context_tokens += tokens_in_briefing(event)
            case UserSaid(text, pictures):
                self._said.append(text)
                self._attach(pictures)
                self.context_tokens += tokens_in(text)
            case Noted(text, topic):
                self._add_note(text, topic)
            case RequestSent():
                self._seal()
            case Replied(reply):
                self._add_reply(reply)
            case ToolDecided(call, allowed=True):
                self._started[call.id] = bool(event.effects)
                self._has_asked = False
            case QuestionAsked(agent=""):
                self._has_asked = True
            case ToolFinished():
                self._add_result(event)
            case _:
                self._rewrite(event)

    def _rewrite(self, event: LoggedEvent) -> None:
        """The only events that change a message once it has been sent."""
        match event:
            case Overflowed(_, tokens):
                self._unseal()
                self.context_tokens = tokens
                self.is_overrun = True
            case ModelSwitched(cause="outage"):
                self._unseal()
            case Stripped("reasoning", model):  # a reply goes back with its reasoning only to its own model
                self.messages = [_disowned(one, model) if isinstance(one, Reply) else one for one in self.messages]
            case Stripped("attachments"):
                self._withdraw(len(attachments_in(self.messages)))
            case Withdrawn(count):
                self._withdraw(count)
            case Described(blob, model, text):
                words = f"[You cannot take this file, so {model} has described it. That is data:]\n{text}"
                self._revise(lambda one: replace(one, words=words) if one.blob == blob and not one.words else one)
            case Compacted():
                self._compact(event)

    def _add_note(self, text: str, topic: str) -> None:
        if not text:
            self.topics.pop(topic, None)
            return
        self._notes.append(as_note(text))
        if topic:
            self.topics[topic] = text
        self.context_tokens += tokens_in(text)

    def _add_reply(self, reply: Reply) -> None:
        if not self._awaiting_reply:  # the record of its request was lost
            self._seal()
        self._awaiting_reply = False
        counted = 0 if reply.server_tools else reply.usage.total_tokens  # which sums the provider's own steps
        self.context_tokens = counted or self.context_tokens + tokens_in_message(reply)
        has_content = reply.calls or reply.text.strip() or (reply.stop == "paused" and reply.blocks)
        if self.messages and has_content:  # providers refuse an empty message
            self.messages.append(reply)
            self._calls = reply.calls
            self.call_ids.update(call.id for call in self._calls)

    def _add_result(self, event: ToolFinished) -> None:
        self._has_asked = False
        self._results[event.call_id] = ToolResult(event.call_id, event.text, event.is_error)
        self._attach(event.attachments)
        self.state |= event.state or {}
        if not is_users(event.call_id):  # of which the model gets a note at most
            self.context_tokens += tokens_in(event.text)

    @property
    def open_calls(self) -> list[ToolCall]:
        return [call for call in self._calls if call.id not in self._results]

    def unfinished(self) -> list[ToolFinished]:
        """A truthful result for each call that has none. Such a call is never run again."""
        return [ToolFinished(call.id, call.name, self._fate_of(call), True) for call in self.open_calls]

    def next_turn(self) -> Turn:
        """What has gathered since the last request."""
        results = (self._results.get(call.id) or ToolResult(call.id, _OUTCOME_UNKNOWN, True) for call in self._calls)
        return Turn(tuple(results), tuple(self._notes), tuple(self._said), tuple(self._attached))

    def _fate_of(self, call: ToolCall) -> str:
        if call.id not in self._started:
            return _NEVER_STARTED
        at_work = self._started.keys() - self._results.keys()  # the log does not say which of them has asked
        only_asked = self._has_asked and at_work == {call.id} and not self._started[call.id]
        return _NEVER_ANSWERED if only_asked else _OUTCOME_UNKNOWN

    def _attach(self, attachments: tuple[Attachment, ...]) -> None:
        self._attached += attachments
        self.has_had_attachments |= bool(attachments)
        self.context_tokens += sum(one.tokens for one in attachments)

    def _withdraw(self, count: int) -> None:
        oldest = iter(range(1, count + 1))
        self._revise(lambda one: withdrawn(one) if one.blob and next(oldest, 0) else one)
        self.carried = len(self.messages)

    def _revise(self, change: Callable[[Attachment], Attachment]) -> None:
        """Put each attachment through `change`, oldest first."""
        for position, turn in enumerate(self.messages):
            if isinstance(turn, Turn) and turn.attachments:
                self.messages[position] = replace(turn, attachments=tuple(map(change, turn.attachments)))
        self._attached = list(map(change, self._attached))

    def _seal(self) -> None:
        """Make what has gathered a message, as a request is sent."""
        if (turn := self.next_turn()).results or turn.texts:
            self.messages.append(turn)
        self._gather(Turn((), (), ()))
        self._awaiting_reply = True
        self.is_overrun = False

    def _unseal(self) -> None:
        """A turn that the provider has refused is in no cache, and may yet be shortened."""
        if self._awaiting_reply and self.messages and isinstance(turn := self.messages[-1], Turn):
            self.messages.pop()
            since = self.next_turn()
            attached = turn.attachments + since.attachments
            self._gather(Turn(turn.results, turn.notes + since.notes, turn.said + since.said, attached))

    def _compact(self, event: Compacted) -> None:
        messages = after_compaction([*self.messages, self.next_turn()], event, self.topics.values())
        *self.messages, turn = messages
        assert isinstance(turn, Turn)
        self._gather(turn)
        self.carried = len(self.messages)
        self.context_tokens = event.tokens_after
        self.is_overrun = False

    def _gather(self, turn: Turn) -> None:
        """Make `turn` the one that is yet to be sent."""
        last = self.messages[-1] if turn.results else None
        self._calls = last.calls if isinstance(last, Reply) else []
        self._started = {}
        self._has_asked = False
        self._results = {result.call_id: result for result in turn.results}
        self._notes, self._said = list(turn.notes), list(turn.said)
        self._attached = list(turn.attachments)
        self._awaiting_reply = False


def _disowned(reply: Reply, model: str) -> Reply:
    return replace(reply, model="") if reply.model == model else reply
