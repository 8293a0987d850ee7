"""The conversation, as a view of the log."""

from collections.abc import Iterable
from typing import Any

from treadle.core.effects import Connect
from treadle.core.events import (
    Always,
    Briefed,
    HostDecided,
    LoggedEvent,
    Noted,
    Replied,
    RequestSent,
    Rewound,
    RuleAdded,
    RunStarted,
    ToolDecided,
    ToolFinished,
    UserSaid,
)
from treadle.core.messages import Message, Picture, ToolCall, ToolResult, Turn, Usage, is_users

_OUTCOME_UNKNOWN = (
    "Outcome unknown: the run ended during this call, so it may have done all, part or none of its work. "
    "Check before you repeat it."
)
_NEVER_STARTED = "Not run: the run ended before this call started."


class History:
    """Folds events into messages.

    Results, notes and the user's words gather until a request is sent, and then become one
    message that never changes. So requests only append, and every call is followed by its
    result, in whatever order the events came and even if some were lost.
    """

    def __init__(self, events: Iterable[LoggedEvent] = ()) -> None:
        # What a rewind leaves as it is.
        self.briefings: dict[str, Briefed] = {}
        self.call_ids: set[str] = set()
        self.session_rules: list[str] = []
        self.known_hosts: set[str] = set()
        self.has_read_foreign_text = False
        self.usage = Usage()
        self.users_open_calls: dict[str, ToolCall] = {}
        self._runs_ever = 0
        self._abandoned: list[list[tuple[int, LoggedEvent]]] = []
        self._start_over([])
        for event in events:
            self.apply(event)

    def _start_over(self, line: list[tuple[int, LoggedEvent]]) -> None:
        self.messages: list[Message] = []
        self.topics: dict[str, str] = {}
        self.state: dict[str, Any] = {}
        self.context_tokens = 0
        self.pictures: list[Picture] = []
        self._pictures_sent = 0
        self._calls: list[ToolCall] = []
        self._started: set[str] = set()
        self._results: dict[str, ToolResult] = {}
        self._notes: list[str] = []
        self._said: list[str] = []
        self._awaiting_reply = False
        self._line = line  # the events that the conversation now rests on, each with the number of its run
        for _, event in line:
            self._converse(event)

    @property
    def runs(self) -> list[int]:
        """The numbers of the prompts that are part of the conversation."""
        return [number for number, event in self._line if isinstance(event, RunStarted)]

    @property
    def events(self) -> list[LoggedEvent]:
        """Those that no rewind has taken back."""
        return [event for _, event in self._line]

    @property
    def has_news(self) -> bool:
        """Whether there are words that the model has not been sent."""
        return bool(self._notes or self._said)

    def apply(self, event: LoggedEvent) -> None:
        match event:
            case Briefed():
                self.briefings[event.style] = event
            case RunStarted():
                self._runs_ever += 1
                self._abandoned.clear()
            case Replied(reply):
                self.usage += reply.usage
            case RuleAdded(rule, Always.SESSION):
                self.session_rules.append(rule)
            case ToolDecided(allowed=True):
                self.known_hosts.update(effect.host for effect in event.effects if isinstance(effect, Connect))
            case HostDecided(allowed=True):
                self.known_hosts.add(event.host)
                self.has_read_foreign_text |= event.foreign
            case ToolFinished(foreign=True):
                self.has_read_foreign_text = True
            case Rewound(conversation=True, is_redo=False):
                self._abandoned.append(self._line)
                self._start_over([entry for entry in self._line if entry[0] < event.to])
            case Rewound(conversation=True) if self._abandoned:
                self._start_over(self._abandoned.pop())
        if isinstance(event, ToolDecided) and is_users(event.call.id):
            self.users_open_calls[event.call.id] = event.call
        elif isinstance(event, ToolFinished):
            self.users_open_calls.pop(event.call_id, None)
        self._line.append((self._runs_ever, event))
        self._converse(event)

    def _converse(self, event: LoggedEvent) -> None:
        match event:
            case UserSaid(text, pictures):
                self._said.append(text)
                self.pictures += pictures
            case Noted(text, topic):
                self._notes.append(f"<treadle-note>\n{text}\n</treadle-note>")
                self.topics[topic] = text
            case RequestSent():
                self._seal()
            case Replied(reply):
                if not self._awaiting_reply:  # the record of its request was lost
                    self._seal()
                self._awaiting_reply = False
                self.context_tokens = reply.usage.total_tokens or self.context_tokens
                if self.messages and (reply.calls or reply.text.strip()):  # providers refuse an empty message
                    self.messages.append(reply)
                    self._calls = reply.calls
                    self.call_ids.update(call.id for call in self._calls)
            case ToolDecided(call, allowed=True):
                self._started.add(call.id)
            case ToolFinished():
                self._results[event.call_id] = ToolResult(event.call_id, event.text, event.is_error)
                self.state |= event.state or {}

    def unfinished(self) -> list[ToolFinished]:
        """A truthful result for each call that has none. Such a call is never run again."""
        return [
            ToolFinished(call.id, call.name, _OUTCOME_UNKNOWN if call.id in self._started else _NEVER_STARTED, True)
            for call in self._calls
            if call.id not in self._results
        ]

    def _seal(self) -> None:
        self._started.update(call.id for call in self._calls)  # only a damaged log lacks a result here
        for result in self.unfinished():
            self._converse(result)
        results = tuple(self._results[call.id] for call in self._calls)
        turn = Turn(results, tuple(self._notes), tuple(self._said), tuple(self.pictures[self._pictures_sent :]))
        self._pictures_sent = len(self.pictures)
        if turn.results or turn.texts:
            self.messages.append(turn)
        self._calls, self._started, self._results, self._notes, self._said = [], set(), {}, [], []
        self._awaiting_reply = True
